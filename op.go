package hashline

import (
	"cmp"
	"math"
	"slices"
	"strings"
)

// An Op is the operation that an [Edit] performs.
type Op string

// The operations, and the fields of [Edit] that each uses.
const (
	OpReplace    Op = "replace"     // replaces the range from Anchor to End with Lines; if OldText is set, replaces only that substring
	OpAppend     Op = "append"      // inserts Lines after Anchor, or at the end of the file
	OpPrepend    Op = "prepend"     // inserts Lines before Anchor, or at the start of the file
	OpDelete     Op = "delete"      // deletes the range from Anchor to End
	OpCreate     Op = "create"      // creates a file that contains Lines, and any missing parent directories
	OpMove       Op = "move"        // moves the range from Anchor to End below the line After; To, if set, is the destination file
	OpCopy       Op = "copy"        // like OpMove, but keeps the source lines
	OpIndent     Op = "indent"      // replaces the leading OldText of each non-blank line from Anchor to End with Lines[0]
	OpDeleteFile Op = "delete_file" // deletes the file; Anchor is any anchor of its current version
	OpRenameFile Op = "rename_file" // renames the file to To, which must not exist
	OpUndo       Op = "undo"        // undoes the call that ID identifies; must be the only edit in its batch
)

// An Edit is one change to a file. Setting a field that Op does not use is an error, and leaving a
// field at its zero value never implies a deletion of lines.
type Edit struct {
	Op Op
	// Anchor and End are the first and last line of a range. Without End, the
	// range is one line. An End of [EOF] is the end of the file. The range from [BOF] to EOF
	// overwrites the file, if all of it has been read since it last changed.
	Anchor, End Anchor
	// After is where OpMove and OpCopy insert the lines: after a line, or at [BOF] or [EOF].
	After Anchor
	// Lines is the new text, without line endings; the file's line endings are added. An element may
	// contain newlines. A trailing newline only terminates the element's last line, unless OldText is set,
	// in which case the newline is part of the replacement.
	Lines []string
	// OldText makes OpReplace replace a substring. Exactly one match must start in the range, or in the
	// file if Anchor is unset. With [Options.SparseAnchors], an Anchor without End or Quote stands
	// for the displayed lines of its span. A newline in OldText matches any line ending.
	OldText string
	// All replaces every match of OldText, of which there must be at least one.
	All bool
	// Repair indicates that a model wrote the edit. Known errors, such as anchors copied into Lines, are
	// then repaired if the file's content makes the intent unambiguous, and are otherwise refused. A batch
	// that has already been applied is also refused.
	Repair bool

	// Path is the file to edit, for [Workspace.ApplyAll], by the name that it had before the call.
	Path string
	// To is the destination file of OpMove or OpCopy, or the new name for OpRenameFile.
	To string
	// Glob, instead of Path, makes OpReplace replace every match of OldText in
	// the files that a search from the root with that glob would visit.
	Glob string
	// Count is the expected number of matches of OldText. It is required if Glob is set, and over 1 implies All.
	Count int
	// WholeWord skips matches of OldText that are part of a longer word.
	WholeWord bool
	// Regex makes OldText a pattern, as for [Grep] with Multiline set. With an anchor, a match must lie
	// within the range. Its last line ending counts only if the pattern has \n or \z.
	// In Lines, $1 and ${name} expand to the text of a group, and $$ to a dollar sign.
	Regex bool
	// ID is the [Batch.ID] of the call that OpUndo undoes.
	ID string
}

// editSyntax holds the details of an edit's JSON form that an Edit cannot represent.
type editSyntax struct {
	emptyReplace bool // the JSON was a replace with empty new_text, and was decoded as OpDelete
	finalNewline bool // new_text ended in a newline
}

// An editClass is a bit that identifies a category of edits with the same behavior, or a mask of such bits.
type editClass uint16

const (
	classReplace    editClass = 1 << iota // replaces whole lines
	classDelete                           // deletes whole lines
	classInsert                           // append, prepend and create
	classMove                             // move
	classCopy                             // copy
	classIndent                           // indent
	classOneMatch                         // replaces the only match of OldText
	classAllMatches                       // replaces every match of OldText
	classDeleteFile                       // delete_file
	classRegex                            // has Regex set, and is also of classOneMatch or classAllMatches

	classTransfer  = classMove | classCopy
	classOverwrite = classReplace | classDelete
	classSubstring = classOneMatch | classAllMatches
	classRange     = classOverwrite | classTransfer | classIndent // acts on an anchored range of whole lines
)

// is reports whether the class of e is in the mask classes. OpRenameFile and OpUndo have no class.
func (e *Edit) is(classes editClass) bool {
	var class editClass
	switch e.Op {
	case OpReplace:
		switch {
		case e.OldText == "":
			class = classReplace
		case e.All || e.Glob != "" || e.Count > 1:
			class = classAllMatches
		default:
			class = classOneMatch
		}
		if e.Regex {
			class |= classRegex
		}
	case OpDelete:
		class = classDelete
	case OpAppend, OpPrepend, OpCreate:
		class = classInsert
	case OpMove:
		class = classMove
	case OpCopy:
		class = classCopy
	case OpIndent:
		class = classIndent
	case OpDeleteFile:
		class = classDeleteFile
	}
	return class&classes != 0
}

// opFields lists the fields that each op uses, by their names in JSON.
var opFields = map[Op]string{
	OpReplace:    "anchor end_anchor new_text old_text replace_all glob expected_count whole_word regex",
	OpAppend:     "anchor new_text",
	OpPrepend:    "anchor new_text",
	OpDelete:     "anchor end_anchor",
	OpCreate:     "new_text",
	OpMove:       "anchor end_anchor after to_file",
	OpCopy:       "anchor end_anchor after to_file",
	OpIndent:     "anchor end_anchor new_text old_text",
	OpDeleteFile: "anchor",
	OpRenameFile: "to_file",
	OpUndo:       "id",
}

func newUnknownOpError(op Op) error {
	const ops = "The ops are replace, append, prepend, delete, move, copy, indent, create, delete_file, rename_file and undo"
	if op == "" {
		return invalidf("op is missing. " + ops)
	}
	return invalidf("op %.40q is unknown. "+ops, op)
}

// validate checks the fields of e in isolation, without reading a file or considering other edits.
func (e *Edit) validate() error {
	usedFields, known := opFields[e.Op]
	if !known {
		return newUnknownOpError(e.Op)
	}
	hasRedundantEnd := e.is(classInsert) && e.End == e.Anchor
	for _, field := range [...]struct {
		name  string
		isSet bool
	}{
		{"anchor", !e.Anchor.isZero()}, {"end_anchor", !e.End.isZero() && !hasRedundantEnd}, {"after", !e.After.isZero()},
		{"new_text", len(e.Lines) > 0}, {"old_text", e.OldText != ""}, {"replace_all", e.All},
		{"to_file", e.To != ""}, {"glob", e.Glob != ""}, {"expected_count", e.Count != 0}, {"whole_word", e.WholeWord},
		{"regex", e.Regex}, {"id", e.ID != ""},
	} {
		if field.isSet && !slices.Contains(strings.Fields(usedFields), field.name) {
			return invalidf("%s does not use %s. Omit it, or change the op", e.Op, field.name)
		}
	}
	return cmp.Or(
		validateAnchor(e.Anchor, e.is(classInsert) || e.replacesFile()),
		validateAnchor(e.End, e.End == EOF || hasRedundantEnd),
		validateAnchor(e.After, true),
		e.validateValues(),
	)
}

// validateValues checks that e has the fields that its op requires, and that they are consistent.
func (e *Edit) validateValues() error {
	hasMatchOptions := e.All || e.Glob != "" || e.Count != 0 || e.WholeWord || e.Regex
	isWhitespace := func(s string) bool { return strings.Trim(s, " \t") == "" }
	switch {
	case e.OldText == "" && hasMatchOptions:
		return invalidf("replace_all, glob, expected_count, whole_word and regex need old_text")
	case e.Anchor.isZero() && !e.End.isZero():
		return invalidf("end_anchor needs an anchor, for the first line of the range")
	case e.Anchor.isZero() && e.is(classRange):
		return invalidf("%s needs an anchor. Read or search the file, and copy LINE#HASH from a row", e.Op)
	case e.Glob != "" && !e.Anchor.isZero():
		return invalidf("glob cannot be combined with anchor. Omit one of them")
	case e.Count < 0:
		return invalidf("expected_count cannot be negative")
	case e.is(classTransfer) && e.After.isZero():
		return invalidf(`%s needs a destination: set after to an anchor, "BOF" or "EOF"`, e.Op)
	case e.Op == OpRenameFile && e.To == "":
		return invalidf("rename_file needs to_file")
	case e.Op == OpUndo && e.ID == "":
		return invalidf("undo needs the id from the first line of an edit's reply")
	case e.Op == OpIndent && (len(e.Lines) > 1 || !isWhitespace(e.OldText+strings.Join(splitNewText(e), "\n"))):
		return invalidf("indent takes only spaces and tabs in old_text and new_text")
	case len(e.Lines) == 0 && e.Op != OpCreate && e.is(classReplace|classInsert):
		return invalidf("%s has no new_text. To remove lines, use delete", e.Op)
	case slices.ContainsFunc(e.Lines, hasNUL):
		return invalidf("new_text contains a NUL, which would make the file binary. Write it as an escape sequence")
	}
	return nil
}

// validateAnchor checks the syntax of the anchor a. BOF and EOF are valid only if allowBoundary is
// set. A line number with no hash is accepted here, so that resolveAnchor can reject it with a refusal
// that displays the line.
func validateAnchor(a Anchor, allowBoundary bool) error {
	_, hasHash := parseHash(a.Hash)
	isLine := (hasHash || a.Hash == "") && 0 < a.Line && a.Line <= math.MaxInt32
	switch {
	case a.Quote != "" && (a.Quote[0] != '>' || hasSeveralLines(a.Quote)):
		return invalidf("%.40q is not a relative anchor. Put > after the hash, and then a part of one line", a)
	case isLine, a.isZero(), a.isFileBoundary() && allowBoundary:
		return nil
	case a.isFileBoundary():
		return invalidf("%s is an insertion point, not a line. Use the anchor of the line", a)
	}
	return invalidf("%.40q is not an anchor. Copy LINE#HASH from a row, as in 5#ZSTX", a)
}

// replacesFile reports whether e overwrites the range from BOF to EOF.
func (e *Edit) replacesFile() bool { return e.Anchor == BOF && e.End == EOF && e.is(classOverwrite) }

// takesFragment reports whether e's new text is part of a line, not whole lines.
func (e *Edit) takesFragment() bool { return e.OldText != "" || e.Op == OpIndent }

// endsInNewline reports whether the last string in elements ends in a newline.
func endsInNewline(elements []string) bool {
	return len(elements) > 0 && strings.HasSuffix(elements[len(elements)-1], "\n")
}

// joinNewText concatenates elements and appends a newline to each one. If isFragment is false, an
// element that already ends in a newline gets no second one.
func joinNewText(elements []string, isFragment bool) string {
	var text strings.Builder
	for _, element := range elements {
		text.WriteString(element)
		if isFragment || !strings.HasSuffix(element, "\n") {
			text.WriteByte('\n')
		}
	}
	return text.String()
}

// splitNewText returns the lines of e.Lines: it splits the elements that contain
// newlines, and drops the CR of each CRLF.
func splitNewText(e *Edit) []string {
	lines := make([]string, 0, len(e.Lines))
	for line := range strings.Lines(joinNewText(e.Lines, e.takesFragment())) {
		lines = append(lines, strings.TrimSuffix(line[:len(line)-1], "\r"))
	}
	return lines
}
