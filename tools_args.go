package hashline

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// An argDecoder decodes one JSON object that a model wrote: the arguments of a
// tool call, or one edit. It is lenient about encoding (the case and separators of
// keys, JSON wrapped in a string, "" and null for an absent value) and strict about
// meaning.
//
// Each getter takes the aliases of one argument, and returns the zero value if the
// argument is absent. Errors are sticky: callers run all their getters, and then
// check err.
type argDecoder struct {
	members []argMember // in input order, including duplicate keys
	err     error       // the first error
}

// An argMember is a key-value pair of the object in an argDecoder.
type argMember struct {
	key           string
	normalizedKey string // normalizeArgKey(key)
	value         json.RawMessage

	known bool // set once a getter has looked up the key
}

// ignoredArgKeys lists keys that clients and models add, and that have no effect.
var ignoredArgKeys = []string{"wait_for_previous", "description", "explanation", "instruction"}

// pathKeys lists the aliases of file_path.
var pathKeys = []string{"file_path", "path", "file"}

var keySeparatorRemover = strings.NewReplacer("_", "", "-", "")

// normalizeArgKey returns key in lower case and without separators, so that
// file_path, filePath and file-path are equal. A one-letter flag keeps its case, since -t and -T differ.
func normalizeArgKey(key string) string {
	if key = keySeparatorRemover.Replace(key); len(key) == 1 {
		return key
	}
	return strings.ToLower(key)
}

// newArgDecoder parses data, which is a JSON object or a string that contains one.
// Empty data and null are an empty object. subject names data in error messages.
func newArgDecoder(data []byte, subject string) *argDecoder {
	d := &argDecoder{}
	if data = unquoteJSON(data); len(data) == 0 || string(data) == "null" {
		return d
	}
	if d.err = validateJSON(data, subject); d.err != nil {
		return d
	}
	if data[0] != '{' {
		d.failf("%s must be a JSON object", subject)
		return d
	}
	// Read tokens, because decoding into a map would hide duplicate keys. data is
	// valid, so the decoder cannot fail.
	tokens := json.NewDecoder(bytes.NewReader(data))
	for tokens.Token(); tokens.More(); {
		key, _ := tokens.Token()
		m := argMember{key: key.(string), normalizedKey: normalizeArgKey(key.(string))}
		tokens.Decode(&m.value)
		d.members = append(d.members, m)
	}
	return d
}

// unquoteJSON returns the contents of data if it is a JSON string, and otherwise
// data itself, in both cases without surrounding white space.
func unquoteJSON(data []byte) []byte {
	var contents string
	if data = bytes.TrimSpace(data); bytes.HasPrefix(data, []byte(`"`)) && json.Unmarshal(data, &contents) == nil {
		return escapeJSONControls(bytes.TrimSpace([]byte(contents)))
	}
	return data
}

// escapeJSONControls escapes raw LF, CR and tab characters in the strings of data.
// They occur when a model wraps JSON in a string and escapes it only once.
func escapeJSONControls(data []byte) []byte {
	repaired := make([]byte, 0, len(data))
	inString, escaped := false, false
	for _, c := range data {
		if i := strings.IndexByte("\n\r\t", c); i >= 0 && inString && !escaped {
			repaired = append(repaired, '\\', "nrt"[i])
			continue
		}
		repaired = append(repaired, c)
		inString = inString != (c == '"' && !escaped)
		escaped = inString && c == '\\' && !escaped
	}
	return repaired
}

// validateJSON returns an error that names subject if data is not valid JSON in UTF-8.
func validateJSON(data []byte, subject string) error {
	if !utf8.Valid(data) {
		return invalidf("%s is not valid UTF-8. Send JSON as UTF-8", subject)
	}
	var syntaxErr *json.SyntaxError
	if !json.Valid(data) && errors.As(json.Unmarshal(data, new(any)), &syntaxErr) {
		return invalidf("%s is not valid JSON: %v, at byte %d. Check its quotes, escapes and brackets", subject, syntaxErr, syntaxErr.Offset)
	}
	return nil
}

// failf sets d.err to an [ErrInvalid], unless it is already set.
func (d *argDecoder) failf(format string, args ...any) {
	d.err = cmp.Or(d.err, invalidf(format, args...))
}

// findMembers marks the members whose key is one of aliases as known, and returns
// those that are not null.
func (d *argDecoder) findMembers(aliases ...string) (found []argMember) {
	for _, alias := range aliases {
		alias = normalizeArgKey(alias)
		for i := range d.members {
			if m := &d.members[i]; m.normalizedKey == alias {
				m.known = true
				found = append(found, *m)
			}
		}
	}
	return slices.DeleteFunc(found, func(m argMember) bool { return string(m.value) == "null" })
}

// isEmpty reports whether m.value is "", null, [] or {}.
func (m argMember) isEmpty() bool {
	compact := strings.Join(strings.Fields(string(m.value[:min(len(m.value), 64)])), "")
	return string(m.value) == `""` || compact == "null" || compact == "[]" || compact == "{}"
}

// formatUnknownKeys returns a quoted list of the keys that have a non-empty value
// and that no getter has looked up, or "" if there are none.
func (d *argDecoder) formatUnknownKeys() string {
	const maxKeys, maxKeyBytes = 5, 24
	d.findMembers(ignoredArgKeys...)
	var keys []string
	for _, m := range d.members {
		if !m.known && !m.isEmpty() && len(keys) < maxKeys {
			keys = append(keys, strconv.Quote(m.key[:runeStart(m.key, min(len(m.key), maxKeyBytes))]))
		}
	}
	return strings.Join(slices.Compact(keys), ", ")
}

// decodeAliases decodes members, which are aliases or duplicates of one argument,
// and returns the first non-zero value. Two different non-zero values are an error.
func decodeAliases[T comparable](d *argDecoder, members []argMember, decode func(argMember) T) T {
	var first, zero T
	var firstKey string
	for _, m := range members {
		switch value := decode(m); {
		case value == zero:
		case first == zero:
			first, firstKey = value, m.key
		case value != first:
			d.failf("%s and %s differ. Set only one", firstKey, m.key)
		}
	}
	return first
}

func (d *argDecoder) getString(aliases ...string) string {
	return decodeAliases(d, d.findMembers(aliases...), d.decodeString)
}

// getEnum returns a string argument, trimmed and in lower case.
func (d *argDecoder) getEnum(key string) string {
	return strings.ToLower(strings.TrimSpace(d.getString(key)))
}

func (d *argDecoder) decodeString(m argMember) (s string) {
	if json.Unmarshal(m.value, &s) != nil {
		d.failf("%s must be a string, not %.40s", m.key, m.value)
	}
	// encoding/json replaces an unpaired surrogate with U+FFFD, so s then has more
	// of those than m.value, literal or escaped.
	if n := strings.Count(s, "\uFFFD"); n > 0 &&
		n > bytes.Count(m.value, []byte("\uFFFD"))+bytes.Count(bytes.ToLower(m.value), []byte(`\ufffd`)) {
		d.failf(`%s has half of a \u surrogate pair. Send the whole character`, m.key)
	}
	return s
}

func (d *argDecoder) getBool(aliases ...string) bool {
	// Decode to a string, so that false is not the zero value and conflicts with true.
	return decodeAliases(d, d.findMembers(aliases...), func(m argMember) string {
		literal := strings.ToLower(string(unquoteJSON(m.value)))
		if literal != "" && literal != "true" && literal != "false" {
			d.failf("%s must be true or false, not %.40s", m.key, m.value)
		}
		return literal
	}) == "true"
}

// getInt returns a non-negative integer argument.
func (d *argDecoder) getInt(aliases ...string) int {
	return decodeAliases(d, d.findMembers(aliases...), func(m argMember) int { return d.decodeInt(m, false) })
}

// getSignedInt is like getInt, but accepts a negative value.
func (d *argDecoder) getSignedInt(aliases ...string) int {
	return decodeAliases(d, d.findMembers(aliases...), func(m argMember) int { return d.decodeInt(m, true) })
}

// decodeInt returns the integer in m, clamped to ±math.MaxInt32. It accepts
// floating-point notation, such as 5.0 and 1e3.
func (d *argDecoder) decodeInt(m argMember, allowNegative bool) int {
	literal := string(unquoteJSON(m.value))
	value, err := strconv.ParseFloat(cmp.Or(literal, "0"), 64)
	value = min(max(value, -math.MaxInt32), math.MaxInt32)
	hasValidSign := value >= 0 || allowNegative
	if err != nil || !hasValidSign || value != math.Trunc(value) {
		d.failf("%s must be a non-negative integer, not %.40s", m.key, m.value)
		return 0
	}
	return int(value)
}

// getIntOr returns a non-negative integer argument, or fallback if it is absent.
func (d *argDecoder) getIntOr(fallback int, aliases ...string) int {
	if len(slices.DeleteFunc(d.findMembers(aliases...), argMember.isEmpty)) == 0 {
		return fallback
	}
	return d.getInt(aliases...)
}

// getLineRange returns the ReadOptions.Offset and Limit that the arguments select, by those names
// or as a first and a last line. A negative last line is the end of the file.
func (d *argDecoder) getLineRange() (offset, limit int) {
	for _, m := range slices.DeleteFunc(d.findMembers("view_range"), argMember.isEmpty) {
		var ends []json.RawMessage
		if json.Unmarshal(unquoteJSON(m.value), &ends) != nil || len(ends) != 2 {
			d.failf("%s must be [first line, last line], not %.40s", m.key, m.value)
			return 0, 0
		}
		d.members = append(d.members, argMember{m.key, "startline", ends[0], true}, argMember{m.key, "endline", ends[1], true})
	}
	offset, limit = d.getSignedInt("offset", "start_line"), max(d.getSignedInt("limit"), 0)
	lastLine := d.getSignedInt("end_line")
	switch lineCount := lastLine - max(offset, 1) + 1; {
	case lastLine <= 0:
	case offset < 0 || lineCount < 1:
		d.failf("lines %d to %d are not a range. Use offset and limit", offset, lastLine)
	default:
		limit = min(lineCount, cmp.Or(limit, lineCount))
	}
	return offset, limit
}

// refuseUnsupportedOptions fails if an unknown key, with a value other than false or 0, is a command-line
// flag or one of keys. Ignoring such an option would give a wrong answer. It must follow all getters.
func (d *argDecoder) refuseUnsupportedOptions(keys ...string) {
	for _, m := range d.members {
		isOption := strings.HasPrefix(m.key, "-") || slices.ContainsFunc(keys, func(key string) bool { return normalizeArgKey(key) == m.normalizedKey })
		if value := string(unquoteJSON(m.value)); isOption && !m.known && !m.isEmpty() && value != "false" && value != "0" {
			d.failf("%.24q is not supported. Omit it, or express it in pattern or glob", m.key)
		}
	}
}

// getAnchor returns an anchor argument. It also accepts a line number alone, for
// which it returns an Anchor without a Hash. The edit is then refused with that
// line's row, which has the anchor for a retry.
func (d *argDecoder) getAnchor(aliases ...string) Anchor {
	return decodeAliases(d, d.findMembers(aliases...), func(m argMember) Anchor {
		s := string(m.value)
		if m.value[0] == '"' {
			s = strings.TrimSpace(d.decodeString(m))
		}
		if s == "" {
			return Anchor{}
		}
		if line, err := strconv.ParseUint(s, 10, 31); err == nil && line > 0 {
			return Anchor{Line: int(line)}
		}
		anchor, err := ParseAnchor(s)
		if err != nil {
			d.failf("%s %v", m.key, err)
		}
		if _, suffix := splitAnchorSuffix(s); strings.HasPrefix(suffix, ":") {
			anchor.Quote = suffix // see normalizeEdits
		}
		return anchor
	})
}

// decodeEditRequest decodes the arguments of hashline_edit. If any edits are
// malformed, the error lists them all, in at most maxBytes.
func decodeEditRequest(args *argDecoder, manyFiles bool, maxBytes int) (editRequest, error) {
	req := editRequest{path: args.getString(pathKeys...), fromModel: true, manyFiles: manyFiles, maxBytes: maxBytes}
	editDecoders := args.getEditDecoders()
	if args.err != nil {
		return editRequest{}, errorf(args.err, refusalPrefix+"%v", args.err)
	}
	var errs []*EditError
	for i, d := range editDecoders {
		edit, syntax := d.decodeEdit()
		if d.err != nil {
			errs = append(errs, &EditError{Index: i, Err: d.err})
		}
		if edit.Path == req.path {
			edit.Path = "" // redundant
		}
		req.edits = append(req.edits, edit)
		req.syntax = append(req.syntax, syntax)
	}
	if errs != nil {
		return editRequest{}, refuseInvalidEdits(errs, maxBytes)
	}
	if req.path == "" && !manyFiles {
		return editRequest{}, invalidf(refusalPrefix + "file_path is missing")
	}
	return req, nil
}

// getEditDecoders returns a decoder for each object in the edits argument, which
// is an array or a single object. If that argument is absent, the arguments
// themselves may be the fields of one edit. It rejects unknown keys, so it must be
// the last getter called.
func (d *argDecoder) getEditDecoders() (decoders []*argDecoder) {
	members := slices.DeleteFunc(d.findMembers("edits"), argMember.isEmpty)
	data := unquoteJSON([]byte(decodeAliases(d, members, func(m argMember) string { return string(m.value) })))
	unknownKeys := d.formatUnknownKeys()
	switch {
	case len(members) == 0 && len(d.findMembers("op", "old_text", "old_string", "old_str")) > 0:
		return []*argDecoder{{members: d.members}}
	case unknownKeys != "":
		d.failf("unknown key %s. The arguments are file_path and edits, and each edit is an object in edits", unknownKeys)
	case len(members) == 0:
		d.failf("there are no edits. Send at least one")
	}
	if d.err = cmp.Or(d.err, validateJSON(data, "edits")); d.err != nil {
		return nil
	}
	for _, object := range splitJSONArray(data) {
		decoders = append(decoders, newArgDecoder(object, "an edit"))
	}
	return decoders
}

// splitJSONArray returns the elements of data, which must be valid JSON. If data is
// not an array, it is the only element.
func splitJSONArray(data []byte) (elements []json.RawMessage) {
	if data[0] != '[' {
		return []json.RawMessage{data}
	}
	json.Unmarshal(data, &elements)
	return elements
}

// decodeEdit decodes the whole object as one edit.
func (d *argDecoder) decodeEdit() (e Edit, syntax editSyntax) {
	e = Edit{
		Op:        Op(d.getEnum("op")),
		Path:      d.getString(pathKeys...),
		Anchor:    d.getAnchor("anchor", "pos"),
		End:       d.getAnchor("end_anchor", "end"),
		After:     d.getAnchor("after"),
		OldText:   d.getString("old_text", "old_string", "old_str"),
		All:       d.getBool("replace_all"),
		To:        d.getString("to_file"),
		Glob:      d.getString("glob"),
		Count:     d.getInt("expected_count"),
		WholeWord: d.getBool("whole_word"),
		Regex:     d.getBool("regex"),
		ID:        strings.TrimSpace(d.getString("id")),
		Repair:    !d.getBool("verbatim"),
	}
	if e.Op == "" && e.OldText != "" {
		e.Op = OpReplace
	}
	newText := d.findMembers("new_text", "new_string", "new_str", "lines")
	text := decodeAliases(d, newText, func(m argMember) string {
		elements := d.decodeNewText(m)
		syntax.finalNewline = syntax.finalNewline || endsInNewline(elements)
		return joinNewText(elements, e.takesFragment())
	})
	if text != "" {
		e.Lines = strings.Split(text[:len(text)-1], "\n")
	}
	if syntax.finalNewline && e.mayKeepBlankLine() && newText[0].value[0] == '[' {
		e.Lines[len(e.Lines)-1] += "\n" // see MarshalJSON
	}
	fields, isKnownOp := opFields[e.Op]
	if keys := d.formatUnknownKeys(); keys != "" {
		d.failf("unknown key %s. This op has %s", keys, strings.ReplaceAll(cmp.Or(fields, opFields[OpReplace]), " ", ", "))
	}
	if !isKnownOp {
		d.err = cmp.Or(d.err, newUnknownOpError(e.Op))
	}
	if e.Lines != nil || !strings.Contains(fields, "new_text") {
		return e, syntax
	}

	// The op takes new_text, which is either absent or empty.
	isAbsent := len(newText) == 0
	isInsert := e.Op == OpAppend || e.Op == OpPrepend
	switch {
	case isAbsent && e.Op == OpCreate:
		d.failf(`create needs new_text. For a file that is empty, or that only gets moved lines, send ""`)
	case isAbsent && (e.Op != OpIndent || e.OldText == ""): // an indent without new_text removes old_text
		d.failf("%s needs new_text. To remove lines, use delete", e.Op)
	case e.Op == OpReplace && e.OldText == "":
		e.Op = OpDelete
		syntax.emptyReplace = true
	case e.Op == OpIndent, isInsert && newText[0].value[0] == '"': // "" is a blank line, but [] is no lines
		e.Lines = []string{""}
	}
	return e, syntax
}

// decodeNewText returns the elements of m, which is a string or an array of strings.
// An empty string has none.
func (d *argDecoder) decodeNewText(m argMember) (elements []string) {
	if string(m.value) == `""` {
		return nil
	}
	for _, element := range splitJSONArray(m.value) {
		if string(element) == "null" {
			d.failf(`%s contains null. For a blank line, use ""`, m.key)
		}
		elements = append(elements, d.decodeString(argMember{key: m.key, value: element}))
	}
	return elements
}

// mayKeepBlankLine reports whether keepTrailingBlankLine applies to e, so that a
// final newline in its new text is significant.
func (e *Edit) mayKeepBlankLine() bool { return e.Repair && e.is(classReplace) }

// MarshalJSON encodes e with the keys of the edit tool: op, file_path, anchor,
// end_anchor, after, old_text, new_text, replace_all, to_file, glob,
// expected_count, whole_word, regex, id, and verbatim unless Repair is set. The decoded edit
// writes the same bytes as e. Text that is not UTF-8 has no JSON form, and is an
// error that wraps [ErrInvalid].
func (e Edit) MarshalJSON() ([]byte, error) {
	text := joinNewText(e.Lines, e.takesFragment())
	if !utf8.ValidString(strings.Join([]string{text, e.OldText, e.Path, e.To, e.Glob}, "\n")) {
		return nil, invalidf("the edit's text or path is not valid UTF-8, which JSON cannot represent")
	}
	object := struct {
		Op        Op     `json:"op"`
		Path      string `json:"file_path,omitempty"`
		Anchor    string `json:"anchor,omitempty"`
		End       string `json:"end_anchor,omitempty"`
		After     string `json:"after,omitempty"`
		OldText   string `json:"old_text,omitempty"`
		NewText   any    `json:"new_text,omitempty"`
		All       bool   `json:"replace_all,omitempty"`
		To        string `json:"to_file,omitempty"`
		Glob      string `json:"glob,omitempty"`
		Count     int    `json:"expected_count,omitempty"`
		WholeWord bool   `json:"whole_word,omitempty"`
		Regex     bool   `json:"regex,omitempty"`
		ID        string `json:"id,omitempty"`
		Verbatim  bool   `json:"verbatim,omitempty"`
	}{
		Op: e.Op, Path: e.Path, Anchor: e.Anchor.String(), End: e.End.String(), After: e.After.String(), OldText: e.OldText,
		All: e.All, To: e.To, Glob: e.Glob, Count: e.Count, WholeWord: e.WholeWord, Regex: e.Regex, ID: e.ID, Verbatim: !e.Repair,
	}
	endsInBlankLine := text == "\n" || strings.HasSuffix(text, "\n\n")
	switch {
	case e.mayKeepBlankLine() && endsInNewline(e.Lines):
		object.NewText = e.Lines // only an array keeps a final newline when it is decoded
	case endsInBlankLine && !e.takesFragment():
		object.NewText = text // without its terminator, the blank line would be lost
	case text != "" || e.takesFragment() || e.Op == OpCreate:
		object.NewText = strings.TrimSuffix(text, "\n")
	}
	return json.Marshal(object)
}

// UnmarshalJSON decodes the output of MarshalJSON, and also the dialect with the
// keys pos, end and lines. It sets Repair unless verbatim is true, and decodes a
// replace with empty text as [OpDelete]. An unknown key is an error that wraps
// [ErrInvalid]. Any ":text" after a hash is kept in Anchor.Quote, and counts only with
// [Options.SparseAnchors]. As in encoding/json, null leaves e unchanged.
func (e *Edit) UnmarshalJSON(data []byte) error {
	if string(bytes.TrimSpace(data)) == "null" {
		return nil
	}
	d := newArgDecoder(data, "an edit")
	edit, _ := d.decodeEdit()
	for _, anchor := range []Anchor{edit.Anchor, edit.End, edit.After} {
		if anchor.Line > 0 && anchor.Hash == "" {
			d.failf("%d is not an anchor: a line number alone cannot be checked", anchor.Line)
		}
	}
	if d.err == nil {
		*e = edit
	}
	return d.err
}
