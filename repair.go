package hashline

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// This file repairs or refuses the errors that models make in new text. Guessing the intent is the
// most common way for an edit tool to corrupt a file, so a repair requires evidence from the file and
// is always reported. Ambiguous text is refused.

const (
	verbatimAdvice    = "or set verbatim to write it as given"
	partialEditAdvice = "Change a part of it with old_text, or remove it with delete"
)

// repairNewLines returns e.newLines, repaired if e.Repair is set, and a description of each repair. It
// returns an error if the lines are ambiguous or would lose text. startsLine is true if e.newLines[0]
// will be written at the start of a line.
func repairNewLines(e *resolvedEdit, startsLine bool) (lines, repairs []string, err error) {
	lines = e.newLines
	if e.Repair && len(lines) > 0 {
		firstWholeLine := 0
		if !startsLine {
			firstWholeLine = 1
		}
		for _, repair := range lineRepairs {
			repaired, description, err := repair(e, lines, firstWholeLine)
			if err != nil {
				return lines, nil, err
			}
			if description != "" {
				lines, repairs = repaired, append(repairs, formatRepair(e, description))
			}
		}
	}
	return lines, repairs, cmp.Or(checkUndisplayableBytes(e, lines), checkEncoding(e, lines), checkLostCharacters(e, lines))
}

// lineRepairs lists the repair functions in the order in which they run. Each receives the new lines
// of e; lines[firstWholeLine:] are the elements that will start a line of the file. Each returns a
// repaired copy of lines and a description, or an error, or zero values if no repair applies.
var lineRepairs = []func(e *resolvedEdit, lines []string, firstWholeLine int) (repaired []string, description string, err error){
	stripRowPrefixes, refuseReplyNotes, refuseChatMarkup, unescapeTabs, refuseElision, keepTrailingBlankLine,
}

func formatRepair(e *resolvedEdit, description string) string {
	return fmt.Sprintf("edit %d: %s", e.index+1, description)
}

// stripRowPrefixes removes LINE#HASH: prefixes that are anchors of e.source from lines[firstWholeLine:].
// It returns an error for any other prefix that appears to be copied from a row, unless the file
// already contains lines of that form.
func stripRowPrefixes(e *resolvedEdit, lines []string, firstWholeLine int) ([]string, string, error) {
	file, stripped, strippedCount := e.source, slices.Clone(lines), 0
	isOwnAnchor := func(prefix string) bool {
		a, err := ParseAnchor(prefix)
		return err == nil && file.anchors.recognizes(a)
	}
	for i := firstWholeLine; i < len(lines); i++ {
		line := lines[i]
		prefix, hasPrefix := findRowPrefix(line)
		switch {
		case hasPrefix && !file.rowPrefixes()[prefix] && isOwnAnchor(prefix):
			stripped[i] = line[len(prefix):]
			strippedCount++
		case hasPrefix && len(file.rowPrefixes()) == 0:
			return nil, "", errorf(ErrAmbiguous, "a line of new_text begins with %q, like a row, but that is not an anchor of this file. Omit the prefix, "+verbatimAdvice, prefix)
		case isMarkedRow(line) && len(file.rowPrefixes()) == 0 && !file.hasMarkedRows():
			return nil, "", errorf(ErrAmbiguous, "new_text contains %.40q, a row of a diff or search. Send only the plain lines, "+verbatimAdvice, line)
		case hasBareHashPrefix(e, line):
			return nil, "", errorf(ErrAmbiguous, "the new line %.40q begins with the hash of a line that it edits. Omit the hash, "+verbatimAdvice, line)
		}
	}
	if strippedCount == 0 {
		return nil, "", nil
	}
	return stripped, "removed the LINE#HASH: prefix from " + pluralize(strippedCount, "new line") + ". Send plain text", nil
}

// hasBareHashPrefix reports whether line begins with "HASH:", where HASH is the hash of a line in
// e.oldRange, and no line of the file has the same prefix.
func hasBareHashPrefix(e *resolvedEdit, line string) bool {
	const maxCheckedLines = 40
	file := e.source
	hash, _, hasColon := strings.Cut(line, ":")
	if e.Anchor.Line == 0 || !hasColon || len(hash) != len(e.Anchor.Hash) || strings.Trim(hash, hashAlphabet) != "" {
		return false
	}
	isInRange := strings.EqualFold(hash, e.Anchor.Hash) || strings.EqualFold(hash, e.End.Hash)
	for i := 0; i < min(e.oldRange.len(), maxCheckedLines) && !isInRange && len(hash) == longHashLength; i++ {
		isInRange = file.anchors.recognizes(Anchor{Line: e.Anchor.Line + i, Hash: hash})
	}
	return isInRange && !file.text.hasLine(func(old string) bool { return strings.HasPrefix(old, hash+":") })
}

// refuseReplyNotes returns an error if an element of lines satisfies isReplyNote, unless the file
// already contains such a line.
func refuseReplyNotes(e *resolvedEdit, lines []string, _ int) ([]string, string, error) {
	i := slices.IndexFunc(lines, isReplyNote)
	if i < 0 || e.source.hasReplyNotes() {
		return nil, "", nil
	}
	note := lines[i][strings.LastIndexByte(lines[i], '['):]
	return nil, "", errorf(ErrLossy, "new_text contains %.80q, which a reply displayed instead of text. Send the text itself, "+verbatimAdvice, note)
}

// refuseChatMarkup returns an error if lines contains the edit markup of other tools: SEARCH/REPLACE
// markers or, in a file that is not prose, a code fence that encloses all the lines. A markup line
// that the file already contains is accepted.
func refuseChatMarkup(e *resolvedEdit, lines []string, _ int) ([]string, string, error) {
	markup := slices.DeleteFunc(slices.Clone(lines), func(line string) bool {
		line = strings.TrimSpace(line)
		isSearch := strings.HasPrefix(line, "<<<<<") && strings.TrimLeft(line, "< ") == "SEARCH"
		isReplace := strings.HasPrefix(line, ">>>>>") && strings.TrimLeft(line, "> ") == "REPLACE"
		return !isSearch && !isReplace
	})
	nonBlank := slices.DeleteFunc(slices.Clone(lines), isBlank)
	if nonBlankCount := len(nonBlank); nonBlankCount > 1 && isCodeFence(nonBlank[0]) && isCodeFence(nonBlank[nonBlankCount-1]) && !isProse(e.source.path.name) {
		markup = append(markup, nonBlank[0])
	}
	if i := slices.IndexFunc(markup, func(line string) bool { return !e.source.distinctLines()[line] }); i >= 0 {
		return nil, "", errorf(ErrAmbiguous, "new_text contains %.40q, which is markup around an edit. Send only the new lines, "+verbatimAdvice, markup[i])
	}
	return nil, "", nil
}

func isCodeFence(line string) bool { return hasAnyPrefix(strings.TrimSpace(line), "```", "~~~") }

// isProse reports whether name is the path of a documentation file, which may contain code fences.
func isProse(name string) bool {
	name = strings.ToLower(path.Base(name))
	return strings.HasPrefix(name, "readme") || slices.Contains(strings.Fields(".md .markdown .mdx .mdc .qmd .rmd .rst .adoc .txt"), path.Ext(name))
}

// undisplayableNote is printed after rows in which U+FFFD replaces bytes of the file.
const undisplayableNote = "[\uFFFD stands for a control character, or for bytes that are not UTF-8. Edits keep them.]"

// isReplyNote reports whether line ends in a truncation marker, or is one of the bracketed notes that
// read, diff and outline replies contain.
func isReplyNote(line string) bool {
	switch {
	case !strings.HasSuffix(line, "]"):
		return false
	case strings.HasSuffix(line, " bytes]") && strings.Contains(line, truncationMarker),
		strings.HasPrefix(line, "[Lines ") && strings.Contains(line, " offset="),
		strings.HasPrefix(line, "[... ") && strings.HasSuffix(line, " ...]") && strings.Contains(line, " line"),
		line[0] == '[' && strings.TrimLeft(line[1:], "0123456789") == " lines]":
		return true
	}
	return strings.HasPrefix(line, "[ends at ") || line == endNotFoundNote || line == indentationNote || line == "[1 line]" || line == undisplayableNote
}

// unescapeTabs converts each leading `\t` escape sequence in lines[firstWholeLine:] to a tab. It does so
// only if nearby lines are tab-indented and neither lines nor the file suggests that the backslash is
// literal.
func unescapeTabs(e *resolvedEdit, lines []string, firstWholeLine int) ([]string, string, error) {
	isEscaped := func(line string) bool { return strings.HasPrefix(line, `\t`) }
	provesLiteral := func(line string) bool { return strings.Contains(line, "\t") || startsWithTeXCommand(line) }
	if !slices.ContainsFunc(lines[firstWholeLine:], isEscaped) || slices.ContainsFunc(lines, provesLiteral) ||
		!isNearTabIndentation(e) || e.source.hasBackslashLines() {
		return nil, "", nil
	}
	lines = slices.Clone(lines)
	for i := firstWholeLine; i < len(lines); i++ {
		rest := lines[i]
		for isEscaped(rest) {
			rest = rest[2:]
		}
		lines[i] = strings.Repeat("\t", (len(lines[i])-len(rest))/2) + rest
	}
	return lines, `converted the leading \t of new lines to tabs. Send real tabs`, nil
}

// isNearTabIndentation reports whether a line within two lines of e's position begins with a tab.
func isNearTabIndentation(e *resolvedEdit) bool {
	t, position := e.source.text, e.oldRange
	if e.Anchor == EOF || e.Anchor.isZero() && e.Op == OpAppend {
		position = lineRange{t.lineCount(), t.lineCount()}
	}
	nearby := lineRange{position.lo - 2, position.hi + 2}.intersect(t.allLines())
	return nearby.containsFunc(func(i int) bool { return strings.HasPrefix(t.line(i), "\t") })
}

// texCommands lists the common TeX commands that begin with t.
const texCommands = " table tableofcontents tabularnewline tag tan tanh tau tbinom text textbackslash textbf textcolor" +
	" textheight textit textrm textsc textsf textstyle texttt textwidth tfrac thanks the thepage therefore theta" +
	" thispagestyle tikz tilde times tiny title to today todo top toprule triangle tt ttfamily twocolumn "

// startsWithTeXCommand reports whether line begins with one of texCommands, or with \tNAME{.
func startsWithTeXCommand(line string) bool {
	if !strings.HasPrefix(line, `\t`) {
		return false
	}
	rest := strings.TrimLeftFunc(line[1:], unicode.IsLetter)
	name := line[1 : len(line)-len(rest)]
	hasArgument := len(name) > 1 && strings.HasPrefix(rest, "{")
	return hasArgument || strings.Contains(texCommands, " "+name+" ")
}

// refuseElision returns an error if e replaces a range with fewer lines and one of the new lines is a
// placeholder for omitted code.
func refuseElision(e *resolvedEdit, lines []string, _ int) ([]string, string, error) {
	oldLineCount := e.oldRange.len()
	if e.is(classSubstring) {
		oldLineCount = strings.Count(e.OldText, "\n") + 1
	}
	for _, line := range lines {
		if e.Op == OpReplace && len(lines) < oldLineCount && isElision(line) && !e.source.distinctLines()[line] {
			return nil, "", errorf(ErrLossy, "%.80q looks like a placeholder for omitted code, and that code would be deleted. "+
				"Edit only the lines that change, "+verbatimAdvice, strings.TrimSpace(line))
		}
	}
	return nil, "", nil
}

// isElision reports whether line consists of a placeholder such as "// ... rest unchanged ...". A line
// with fewer ellipses needs more specific keywords to qualify.
func isElision(line string) bool {
	if line == "…" { // as printed by an outline or a brief reply
		return true
	}
	line = strings.ReplaceAll(strings.TrimSpace(line), "…", "...")
	isComment := hasAnyPrefix(line, "//", "#", "/*", "{/*", "<!--", "--", ";", "%", "(*")
	if !isComment && !strings.HasPrefix(line, "...") {
		return false
	}
	content := strings.Trim(line, "/#*{}<>!-;%()[] \t")
	words := strings.FieldsFunc(strings.ToLower(content), func(r rune) bool { return !unicode.IsLetter(r) })
	hasWord := func(candidates ...string) bool {
		return slices.ContainsFunc(words, func(word string) bool { return slices.Contains(candidates, word) })
	}
	refersToRest := hasWord("rest", "existing", "remaining", "remainder", "previous", "original", "other")
	claimsOmission := hasWord("unchanged", "unmodified", "omitted", "same", "brevity")
	startsWithDots, endsWithDots := strings.HasPrefix(content, "..."), strings.HasSuffix(content, "...")
	switch {
	case !isComment: // dots alone are valid Python, and before one name valid JavaScript
		return len(words) > 1 && (refersToRest || claimsOmission)
	case startsWithDots && endsWithDots:
		return true
	case startsWithDots || endsWithDots:
		return len(words) <= 12 && (refersToRest || claimsOmission)
	case claimsOmission:
		return len(words) <= 8 && (refersToRest || hasWord("code"))
	}
	return len(words) <= 8 && refersToRest && hasWord("code") && hasWord("here")
}

// keepTrailingBlankLine appends the blank last line of the replaced range to lines if the new text
// ends in a single newline, because models use that newline to represent the blank line.
func keepTrailingBlankLine(e *resolvedEdit, lines []string, _ int) ([]string, string, error) {
	hasFinalNewline := e.finalNewline || endsInNewline(e.Lines)
	if !e.is(classReplace) || !hasFinalNewline || isBlank(lines[len(lines)-1]) || !isBlank(e.source.text.line(e.oldRange.hi-1)) {
		return nil, "", nil
	}
	return append(slices.Clip(lines), e.source.text.line(e.oldRange.hi-1)),
		"kept the blank line that ended the range. To remove it, end new_text with no newline", nil
}

// checkUndisplayableBytes returns an error if e replaces a line that contains a NUL or invalid UTF-8,
// which a row cannot display. Invalid UTF-8 is allowed if newLines also contains invalid UTF-8,
// because the caller is then writing in the file's own encoding. A model's edit must also keep any
// other control character, which a program receives unaltered.
func checkUndisplayableBytes(e *resolvedEdit, newLines []string) error {
	t := e.source.text
	if !e.is(classReplace) || isDisplayable(t.slice(e.oldRange.lo, e.oldRange.hi)) {
		return nil
	}
	usesRawBytes := slices.ContainsFunc(newLines, func(line string) bool { return !utf8.ValidString(line) })
	keptControls := map[rune]bool{}
	for _, r := range strings.Join(newLines, "") {
		if isControl(r) {
			keptControls[r] = true
		}
	}
	for i := e.oldRange.lo; i < e.oldRange.hi; i++ {
		line := t.line(i)
		lost := strings.IndexFunc(line, func(r rune) bool { return e.Repair && isControl(r) && !keptControls[r] })
		switch {
		case hasNUL(line):
			return errorf(ErrLossy, "line %d has a NUL byte, which replacing it would lose. "+partialEditAdvice, i+1)
		case lost >= 0:
			r, _ := utf8.DecodeRuneInString(line[lost:])
			return errorf(ErrLossy, `line %d has the control character \u%04X, which new_text lacks. `+partialEditAdvice+", "+verbatimAdvice, i+1, r)
		case !usesRawBytes && !utf8.ValidString(line):
			return errorf(ErrLossy, "line %d has bytes that are not UTF-8, which replacing it would lose. "+partialEditAdvice, i+1)
		}
	}
	return nil
}

// checkEncoding returns an error if writing newLines would leave the file with mixed encodings. A line
// that the file already contains is always accepted.
func checkEncoding(e *resolvedEdit, newLines []string) error {
	file := e.source
	needsUTF8 := e.Repair || isUTF16(file.text.bom)
	for _, line := range newLines {
		isValid := utf8.ValidString(line)
		if !isValid && needsUTF8 && !file.distinctLines()[line] {
			return invalidf("new_text is not valid UTF-8")
		}
		if isValid && !isASCII(line) && file.isLegacyEncoding() && !file.distinctLines()[line] {
			nonASCII := strings.TrimLeftFunc(line, func(r rune) bool { return r < utf8.RuneSelf })
			return errorf(ErrLossy, "the file is not UTF-8 and its encoding is unknown, so %.1q cannot be added. "+
				"Write only ASCII, or convert the file to UTF-8 first", nonASCII)
		}
	}
	return nil
}

// checkCharacterBoundary returns an error if file has a legacy encoding and the byte at offset could
// be the second byte of a character in Shift-JIS, GBK or Big5, or the second or fourth byte in GB
// 18030. Such trail bytes have the same values as ASCII letters, digits and punctuation.
func checkCharacterBoundary(file *fileSnapshot, offset int) error {
	body := file.text.body
	if offset == 0 || offset == len(body) || body[offset-1] <= 0x80 || !file.isLegacyEncoding() {
		return nil
	}
	isDigitAt := func(i int) bool { return i >= 0 && '0' <= body[i] && body[i] <= '9' }
	precedesLeadByte := offset+1 < len(body) && body[offset+1] > 0x80
	inFourByteSequence := isDigitAt(offset) && (isDigitAt(offset-2) || precedesLeadByte)
	if body[offset] < 0x40 && !inFourByteSequence {
		return nil
	}
	line := file.text.lineIndexAt(offset)
	return withLines(errorf(ErrAmbiguous, "the file is not UTF-8, and a match in line %d may begin inside a two-byte character. "+
		"Anchor the edit to other lines, or give an old_text that begins elsewhere", line+1), singleLine(line))
}

// foldRetyped returns the string that a model typically writes instead of r: an ASCII quote for a
// curly quote, an ASCII space for a Unicode space, and "" for a format or private-use character.
// differs is false for any other rune.
func foldRetyped(r rune) (folded string, differs bool) {
	switch {
	case r < 0xA0:
	case 0x2018 <= r && r <= 0x201B:
		return "'", true
	case 0x201C <= r && r <= 0x201F:
		return `"`, true
	case unicode.Is(unicode.Zs, r):
		return " ", true
	case unicode.In(r, unicode.Cf, unicode.Co):
		return "", true
	}
	return "", false
}

// foldConfusable is like foldRetyped, but also folds characters that a model may misread yet rarely
// replaces when it copies text, such as dashes and full-width forms.
func foldConfusable(r rune) (folded string, differs bool) {
	switch {
	case 0x2010 <= r && r <= 0x2015, r == 0x2212:
		return "-", true
	case r == 0x2026:
		return "...", true
	case r == 0x2BC, r == 0x2032:
		return "'", true
	case 0xFF01 <= r && r <= 0xFF5E: // the full-width forms of ASCII
		return string(r - 0xFEE0), true
	case unicode.Is(unicode.Variation_Selector, r):
		return "", true
	}
	return foldRetyped(r)
}

// foldRunes returns s with fold applied to each rune.
func foldRunes(s string, fold func(rune) (string, bool)) string {
	var result strings.Builder
	copiedOffset := 0
	for offset, r := range s {
		if folded, differs := fold(r); differs {
			result.WriteString(s[copiedOffset:offset])
			result.WriteString(folded)
			copiedOffset = offset + utf8.RuneLen(r)
		}
	}
	if copiedOffset == 0 {
		return s
	}
	result.WriteString(s[copiedOffset:])
	return result.String()
}

// describeRune returns the code point of r, and r itself if it is printable.
func describeRune(r rune) string {
	if unicode.IsPrint(r) {
		return fmt.Sprintf("%U (%c)", r, r)
	}
	return fmt.Sprintf("%U", r)
}

// checkLostCharacters returns an error if newLines replaces a character of e.oldRange with its foldRetyped
// form and keeps the two characters on each side, which indicates an accidental change. It applies
// only if e.Repair is set, and accepts an edit that consists solely of such substitutions.
func checkLostCharacters(e *resolvedEdit, newLines []string) error {
	if !e.Repair || !e.is(classReplace) || isASCII(e.source.text.slice(e.oldRange.lo, e.oldRange.hi)) {
		return nil
	}
	old := "\n" + strings.TrimSuffix(e.source.withLF().slice(e.oldRange.lo, e.oldRange.hi), "\n") + "\n"
	new := "\n" + strings.Join(newLines, "\n") + "\n"
	foldedNew := foldRunes(new, foldRetyped)
	if foldRunes(old, foldRetyped) == foldedNew {
		return nil
	}
	maxWindows := 8 + (8<<20)/(len(old)+len(new)) // each window costs a pass over old and new
	checked := map[string]bool{}
	for offset, r := range old {
		if _, differs := foldRetyped(r); !differs || len(checked) == maxWindows {
			continue
		}
		window := extractRuneWindow(old, offset)
		if checked[window] {
			continue
		}
		checked[window] = true
		folded, keptCount := foldRunes(window, foldRetyped), strings.Count(new, window)
		isLost := keptCount < strings.Count(old, window)
		if isLost && !isBlank(folded) && strings.Count(foldedNew, folded)-keptCount > strings.Count(old, folded) {
			line := e.oldRange.lo + strings.Count(old[1:offset], "\n")
			return errorf(ErrLossy, "line %d has %s, which new_text has lost. Change only a part of the line with old_text, "+verbatimAdvice, line+1, describeRune(r))
		}
	}
	return nil
}

// extractRuneWindow returns the rune at offset in s and up to two runes on each side. The window
// includes an adjacent newline but does not extend past it. s must begin and end with a newline.
func extractRuneWindow(s string, offset int) string {
	lo, hi := offset, offset
	for n := 0; n < 2 && s[lo] != '\n'; n++ {
		_, size := utf8.DecodeLastRuneInString(s[:lo])
		lo -= size
	}
	for n := 0; n < 3 && (n == 0 || s[hi-1] != '\n'); n++ {
		_, size := utf8.DecodeRuneInString(s[hi:])
		hi += size
	}
	return s[lo:hi]
}

// findConfusableMatch searches file for text that differs from oldText only in confusable characters.
// It returns advice that names one such character, and the matching lines. advice is "" if there is no
// match.
func findConfusableMatch(file *fileSnapshot, oldText string) (advice string, lines lineRange) {
	const maxComparedBytes = 64 << 10 // the comparison below is quadratic
	folded, foldedOld := file.withoutConfusable(), foldRunes(strings.ReplaceAll(oldText, "\r\n", "\n"), foldConfusable)
	offset := strings.Index(folded.body, foldedOld)
	if offset < 0 || foldedOld == "" || strings.Contains(file.withLF().body, oldText) {
		return "", lineRange{}
	}
	lines = lineRange{folded.lineIndexAt(offset), folded.lineIndexAt(offset+len(foldedOld)-1) + 1}
	actual := file.withLF().slice(lines.lo, lines.hi)
	if len(actual) > maxComparedBytes {
		return "", lineRange{}
	}
	if r := findExtraConfusable(oldText, actual, 0); r != 0 {
		return fmt.Sprintf("It has %s, which line %d does not. Copy the row", describeRune(r), lines.lo+1), lines
	}
	if r := findExtraConfusable(actual, oldText, offset-int(folded.lineStarts[lines.lo])); r != 0 {
		return fmt.Sprintf(`Line %d has %s, which only resembles what you wrote. Send it as \u%04X`, lines.lo+1, describeRune(r), r), lines
	}
	return "", lineRange{}
}

// findExtraConfusable returns the first confusable rune that occurs more often in s than in other, or
// 0 if there is none. The search starts at foldedOffset, a byte offset in the folded form of s.
func findExtraConfusable(s, other string, foldedOffset int) rune {
	for _, r := range s {
		folded, isConfusable := foldConfusable(r)
		if !isConfusable {
			folded = string(r)
		} else if foldedOffset <= 0 && strings.Count(s, string(r)) > strings.Count(other, string(r)) {
			return r
		}
		foldedOffset -= len(folded)
	}
	return 0
}

// A duplicatedContext holds the leading (head) and trailing (tail) lines of an edit's new text that
// repeat the lines adjacent to the edited range. Models often repeat a closing brace or a function
// signature by mistake, but correct code can also contain repeated lines.
type duplicatedContext struct {
	edit       *resolvedEdit
	head, tail []string
}

// repairDuplicatedContext uses the bracket balance to handle each duplicatedContext in edits. It
// removes the duplicated lines if that restores the balance, keeps them if the balance requires them,
// and otherwise rejects the edit. In the returned slice, each repaired edit is replaced by a copy.
//
// The balance is measured on a trial splice. If the splice fails, edits is returned unchanged, and
// planChanges reports the failure.
func repairDuplicatedContext(ctx context.Context, files []*fileSnapshot, edits []*resolvedEdit) ([]*resolvedEdit, rejections) {
	if !slices.ContainsFunc(edits, mayDuplicateContext) {
		return edits, nil
	}
	plans, overlaps, err := arrangeEdits(ctx, files, edits)
	if err != nil || len(overlaps) > 0 {
		return edits, nil
	}
	var trials []bracketTrial
	repaired := map[*resolvedEdit]*resolvedEdit{}
	for _, file := range files {
		duplicates := plans.findDuplicatedContext(plans[file])
		if len(duplicates) == 0 {
			continue
		}
		trial := bracketTrial{file: file, duplicates: duplicates, countBrackets: detectLanguage(file.path.name).countBrackets}
		before := trial.countBrackets(file.text.body)
		if trial.imbalance, err = trial.countAfterSplice(ctx, plans); err != nil {
			return edits, nil
		}
		trial.imbalance = subtractBrackets(trial.imbalance, before)
		if before == (bracketCount{}) {
			trial.removed = trial.chooseRemovals()
		}
		for _, d := range trial.removed {
			repaired[d.edit] = d.removeFromEdit()
		}
		trials = append(trials, trial)
	}
	if len(repaired) > 0 {
		edits = slices.Clone(edits)
		for i, e := range edits {
			edits[i] = cmp.Or(repaired[e], e)
		}
		plans, _, err = arrangeEdits(ctx, files, edits)
	}
	rejected := rejections{}
	for _, trial := range trials {
		if len(trial.removed) > 0 && err == nil {
			trial.imbalance, err = trial.countAfterSplice(ctx, plans)
		}
		for _, d := range trial.duplicates {
			rejected.add(cmp.Or(repaired[d.edit], d.edit), trial.checkRemaining(d))
		}
	}
	return edits, rejected
}

func mayDuplicateContext(e *resolvedEdit) bool {
	return e.Repair && e.is(classReplace|classInsert) && len(e.newLines) >= 2
}

// removeFromEdit returns a copy of d.edit whose newLines excludes d.head and d.tail.
func (d duplicatedContext) removeFromEdit() *resolvedEdit {
	e := *d.edit
	e.newLines = e.newLines[len(d.head) : len(e.newLines)-len(d.tail)]
	e.repairs = append(slices.Clip(e.repairs), formatRepair(&e, "dropped "+pluralize(len(d.head)+len(d.tail), "new line")+
		" that repeated the text just outside the edit, since that restores the balance of brackets"))
	return &e
}

// A bracketTrial counts brackets to determine which duplicated context to remove from the edits of one file.
type bracketTrial struct {
	file          *fileSnapshot
	countBrackets func(code string) bracketCount // counts brackets with the syntax of the file's language
	duplicates    []duplicatedContext
	removed       []duplicatedContext
	imbalance     bracketCount // the change in the file's bracket count that the edits cause
}

func (t *bracketTrial) countAfterSplice(ctx context.Context, plans filePlans) (bracketCount, error) {
	result, err := plans.splice(ctx, plans[t.file])
	if err != nil {
		return bracketCount{}, err
	}
	return t.countBrackets(result.change.newText.body), nil
}

func (t *bracketTrial) countDuplicateBrackets(d duplicatedContext) bracketCount {
	return t.countBrackets(strings.Join(slices.Concat(d.head, d.tail), "\n") + "\n")
}

func subtractBrackets(a, b bracketCount) bracketCount {
	for kind := range a {
		a[kind] -= b[kind]
	}
	return a
}

// chooseRemovals returns the duplicated lines whose removal cancels t.imbalance: the head or tail of
// one edit, both head and tail of one edit, or every duplicate with unbalanced brackets. It returns
// nil if no choice cancels the imbalance or the choice is ambiguous.
func (t *bracketTrial) chooseRemovals() []duplicatedContext {
	var balanced bracketCount
	if t.imbalance == balanced {
		return nil
	}
	var candidates, withBrackets []duplicatedContext
	remainder := t.imbalance
	for _, d := range t.duplicates {
		head, tail := duplicatedContext{d.edit, d.head, nil}, duplicatedContext{d.edit, nil, d.tail}
		switch {
		case t.countDuplicateBrackets(head) == balanced:
			d = tail
		case t.countDuplicateBrackets(tail) == balanced:
			d = head
		default:
			candidates = append(candidates, head, tail)
		}
		if brackets := t.countDuplicateBrackets(d); brackets != balanced {
			candidates, withBrackets = append(candidates, d), append(withBrackets, d)
			remainder = subtractBrackets(remainder, brackets)
		}
	}
	candidates = slices.DeleteFunc(candidates, func(d duplicatedContext) bool { return t.countDuplicateBrackets(d) != t.imbalance })
	switch {
	case len(candidates) == 1:
		return candidates
	case len(candidates) == 0 && remainder == balanced:
		return withBrackets
	}
	return nil
}

// checkRemaining returns an error if d has lines that were not removed, unless the bracket balance
// requires those lines.
func (t *bracketTrial) checkRemaining(d duplicatedContext) error {
	// The brackets of t.removed were counted without their surrounding text. If the file is still
	// unbalanced, those brackets were inside a string or a comment, so the lines are treated as not
	// removed.
	for _, removed := range t.removed {
		if removed.edit == d.edit && t.imbalance == (bracketCount{}) {
			d.head, d.tail = d.head[len(removed.head):], d.tail[len(removed.tail):]
		}
	}
	lines := slices.Concat(d.head, d.tail)
	imbalanceIfRemoved := subtractBrackets(t.imbalance, t.countDuplicateBrackets(d))
	isNeeded := imbalanceIfRemoved != t.imbalance
	for kind := range imbalanceIfRemoved {
		isNeeded = isNeeded && imbalanceIfRemoved[kind]*imbalanceIfRemoved[kind] >= t.imbalance[kind]*t.imbalance[kind]
	}
	if len(lines) == 0 || isNeeded {
		return nil
	}
	return errorf(ErrAmbiguous, "new_text repeats %.60q, which is just outside the edit, so the file would have it twice. "+
		"For one copy, omit it; for two, set verbatim", lines[slices.IndexFunc(lines, isNotBlank)])
}

// findDuplicatedContext returns the duplicated context of every hunk whose lines are written to
// plan.file: plan.hunks, and the hunks inside ranges that are moved to plan.file.
func (plans filePlans) findDuplicatedContext(plan *filePlan) []duplicatedContext {
	if len(plan.hunks) == 0 || plan.deletes {
		return nil
	}
	duplicates := findDuplicatesInRange(plan, plan.file.text.allLines(), plan.hunks)
	for _, h := range plan.hunks {
		if h.kind == changeMoved {
			source := plans[h.edit.source]
			duplicates = append(duplicates, findDuplicatesInRange(source, h.edit.oldRange, source.movedHunks[h.edit])...)
		}
	}
	return duplicates
}

// findDuplicatesInRange returns the duplicated context of hunks. lines is the range of plan.file that
// contains the hunks.
func findDuplicatesInRange(plan *filePlan, lines lineRange, hunks []hunk) (duplicates []duplicatedContext) {
	t := plan.file.text
	for i, h := range hunks {
		if !mayDuplicateContext(h.edit) {
			continue
		}
		// Exclude lines that an adjacent hunk or an indent edit changes: their old text will not be in the result.
		unchanged := lines
		if i > 0 {
			unchanged.lo = hunks[i-1].old.hi
		}
		if i+1 < len(hunks) {
			unchanged.hi = hunks[i+1].old.lo
		}
		if plan.indentEditsAt(h.old.lo-1) != nil {
			unchanged.lo = h.old.lo
		}
		if plan.indentEditsAt(h.old.hi) != nil {
			unchanged.hi = h.old.hi
		}
		newLines, newCount := h.edit.newLines, len(h.edit.newLines)
		head := countDuplicatedLines(newCount, h.old.lo-unchanged.lo, h.old.len(),
			func(k int) string { return newLines[k] }, func(k int) string { return t.line(h.old.lo + k) })
		tail := countDuplicatedLines(newCount, unchanged.hi-h.old.hi, h.old.len(),
			func(k int) string { return newLines[newCount-1-k] }, func(k int) string { return t.line(h.old.hi - 1 - k) })
		// If newLines consists only of duplicated and blank lines, the copy is intentional.
		if 0 < head+tail && head+tail < newCount && slices.ContainsFunc(newLines[head:newCount-tail], isNotBlank) {
			duplicates = append(duplicates, duplicatedContext{h.edit, newLines[:head], newLines[newCount-tail:]})
		}
	}
	return duplicates
}

// countDuplicatedLines returns the number of new lines at one end of a hunk that repeat the old lines
// beyond that end. The hunk replaces insideCount old lines with newCount new lines, and outsideCount
// old lines beyond that end are compared. newLine(k) and oldLine(k) index inward from that end, so the
// outside lines have negative k. Blank new lines at that end are included in the result only if
// duplicated lines follow them.
func countDuplicatedLines(newCount, outsideCount, insideCount int, newLine, oldLine func(k int) string) int {
	const maxDuplicatedLines = 256
	repeatsOutside := func(line func(int) string, start, duplicateCount int) bool {
		return !lineRange{0, duplicateCount}.containsFunc(func(k int) bool { return line(start+k) != oldLine(k-duplicateCount) })
	}
	blankCount := 0
	for blankCount < newCount && isBlank(newLine(blankCount)) {
		blankCount++
	}
	for duplicateCount := min(newCount-blankCount, outsideCount, maxDuplicatedLines); duplicateCount > 0; duplicateCount-- {
		if !repeatsOutside(newLine, blankCount, duplicateCount) {
			continue
		}
		if duplicateCount <= insideCount && repeatsOutside(oldLine, 0, duplicateCount) {
			return 0 // the replaced lines already duplicated the outside lines
		}
		return blankCount + duplicateCount
	}
	return 0
}
