package hashline

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"go/parser"
	goscanner "go/scanner"
	gotoken "go/token"
	"path"
	"slices"
	"strings"
)

// Above these sizes only brackets are checked. The Go parser builds a tree many times
// the size of its input; the JSON parser builds nothing, but reads the whole file.
const (
	maxParsedGoBytes   = 2 << 20
	maxParsedJSONBytes = 16 << 20
)

// checkSyntax returns a warning, without a final period, for each kind of error that
// diff, an edit from old to new, introduced in the file name. diff must not be empty.
// Each check reads the rest of the file only if the changed lines may have such an error.
func checkSyntax(name string, old, new *text, diff []lineChange) []string {
	lang := detectLanguage(name)
	changed := lineRange{diff[0].new.lo, diff[len(diff)-1].new.hi}
	warning := cmp.Or(checkConflictMarkers(old, new, diff), checkGrammar(name, lang, old, new, changed))
	return slices.DeleteFunc([]string{warning, checkDocComments(lang, old, new, diff)}, isBlank)
}

// checkGrammar returns a warning or "". For Go and JSON, it warns if old parses or is
// empty, and new does not parse. For other code, it calls checkTokens. The lines of new
// outside changed must be as in old.
func checkGrammar(name string, lang language, old, new *text, changed lineRange) string {
	size := max(len(old.body), len(new.body))
	switch {
	case !lang.isCode(), size == 0, lang == languageGo && changedDeclarationsParse(old, new, changed):
		return ""
	case lang == languageGo && size <= maxParsedGoBytes:
		return checkWithParser("Go", findGoSyntaxError, old, new)
	case lang == languageJSON && size <= maxParsedJSONBytes && !allowsJSONComments(name):
		return checkWithParser("JSON", findJSONSyntaxError, old, new)
	}
	return checkTokens(lang, old, new, changed)
}

// checkWithParser implements checkGrammar with findError, which returns the offset and
// the message of the first error in source, or an empty message.
func checkWithParser(languageName string, findError func(source string) (int, string), old, new *text) string {
	offset, message := findError(new.body)
	if message == "" {
		return ""
	}
	verb := "no longer parses"
	if old.body == "" {
		verb = "does not parse"
	} else if _, oldMessage := findError(old.body); oldMessage != "" {
		return ""
	}
	line := max(min(new.lineIndexAt(offset)+1, new.lineCount()), 1)
	// The message may quote a string literal of any length and content.
	message = strings.ToValidUTF8(fmt.Sprintf("%.100s", message), "?")
	message = strings.TrimRight(strings.Join(strings.Fields(message), " "), ".")
	return fmt.Sprintf("the file %s as %s (line %d: %s)", verb, languageName, line, message)
}

func findGoSyntaxError(source string) (offset int, message string) {
	_, err := parser.ParseFile(gotoken.NewFileSet(), "", source, parser.SkipObjectResolution)
	var list goscanner.ErrorList
	if !errors.As(err, &list) {
		return 0, ""
	}
	// The list is sorted by line number, which //line directives can change.
	first := slices.MinFunc(list, func(a, b *goscanner.Error) int { return a.Pos.Offset - b.Pos.Offset })
	return first.Pos.Offset, first.Msg
}

func findJSONSyntaxError(source string) (offset int, message string) {
	data := unsafeBytes(source) // avoids a copy of the file
	// Only Unmarshal reports a position, but Valid is 1.9 times as fast on valid input.
	var syntaxErr *json.SyntaxError
	if json.Valid(data) || !errors.As(json.Unmarshal(data, new(struct{})), &syntaxErr) {
		return 0, ""
	}
	return max(int(syntaxErr.Offset)-1, 0), syntaxErr.Error()
}

// jsoncNames lists the JSON files whose parsers accept comments and trailing commas. A name
// matches by prefix, as tsconfig-base.json does, and a leading dot is ignored.
var jsoncNames = []string{
	"api-extractor", "appsettings", "babelrc", "cspell", "deno.", "devcontainer", "eslintrc", "jsconfig", "keybindings", "language-configuration",
	"launchsettings", "nx.", "oxlintrc", "pyrightconfig", "rush.", "tsconfig", "tslint", "turbo.", "typedoc", "wrangler.",
}

// jsoncDirectories lists the directories, of editor settings, in which all JSON files are such.
var jsoncDirectories = []string{"/.devcontainer/", "/.vs/", "/.vscode/", "/.zed/", "/.config/zed/", "/code/user/"}

// allowsJSONComments reports whether the JSON file name may have comments and trailing commas.
func allowsJSONComments(name string) bool {
	name = "/" + strings.ToLower(name)
	inDirectory := slices.ContainsFunc(jsoncDirectories, func(directory string) bool { return strings.Contains(name, directory) })
	return inDirectory || path.Ext(name) == ".jsonc" || hasAnyPrefix(strings.TrimPrefix(path.Base(name), "."), jsoncNames...)
}

// sliceChangedLines returns the lines changed of new, and the lines of old that they replace.
func sliceChangedLines(old, new *text, changed lineRange) (deleted, inserted string) {
	lo := min(changed.lo, old.lineCount())
	hi := max(changed.hi+old.lineCount()-new.lineCount(), lo)
	return old.slice(lo, hi), new.slice(changed.lo, changed.hi)
}

// changedDeclarationsParse reports whether the top-level Go declarations of new that
// contain the lines changed parse on their own. If so, the edit introduced no syntax
// error. This fast path makes an edit of a 4,000-line file 2.3 times as fast.
func changedDeclarationsParse(old, new *text, changed lineRange) bool {
	startsDeclaration := func(i int) bool { return hasAnyPrefix(new.line(i), "func ", "type ", "var ", "const ") }
	lo := max(changed.lo-1, 0)
	for lo > 0 && !startsDeclaration(lo) {
		lo--
	}
	hi := changed.hi
	for hi < new.lineCount() && !startsDeclaration(hi) {
		hi++
	}
	declarations := new.slice(lo, hi)
	if len(declarations) > maxParsedGoBytes {
		return false
	}
	if lo > 0 {
		declarations = "package p;" + declarations
	}
	// Line lo may be inside a raw string or a comment. That matters only if the edit
	// could terminate it, so only then are the preceding lines lexed.
	deleted, inserted := sliceChangedLines(old, new, changed)
	if edited := deleted + inserted; strings.Contains(edited, "`") || strings.Contains(edited, "*/") {
		if count, errorOffset := languageGo.checkBalance(new.slice(0, lo)); count != (bracketCount{}) || errorOffset > 0 {
			return false
		}
	}
	_, message := findGoSyntaxError(declarations)
	return message == ""
}

// checkTokens returns a warning if new has an unterminated string or comment, or
// unbalanced brackets, and old does not.
func checkTokens(lang language, old, new *text, changed lineRange) string {
	if preservesBalance(lang, old, new, changed) {
		return ""
	}
	count, errorOffset := lang.checkBalance(new.body)
	if count == (bracketCount{}) && errorOffset == 0 {
		return ""
	}
	switch oldCount, oldErrorOffset := lang.checkBalance(old.body); {
	case errorOffset > 0 && oldErrorOffset == 0:
		// After a missing quote, strings and code are swapped, so the lexer may fail far below.
		line := min(new.lineIndexAt(errorOffset-1)+1, max(changed.hi, 1))
		return fmt.Sprintf("the file has an unterminated string or comment (near line %d)", line)
	case count == bracketCount{}, oldCount != bracketCount{}:
		return ""
	}
	var imbalances []string
	for kind, n := range count {
		opener, closer := "([{"[kind], ")]}"[kind]
		if n > 0 {
			imbalances = append(imbalances, fmt.Sprintf("%d more %c than %c", n, opener, closer))
		} else if n < 0 {
			imbalances = append(imbalances, fmt.Sprintf("%d more %c than %c", -n, closer, opener))
		}
	}
	return "the file's brackets do not balance: " + strings.Join(imbalances, ", ")
}

// multilineDelimiters can open or close a multi-line string or comment in some language.
var multilineDelimiters = []string{"`", "/*", "*/", `"""`, "'''", `R"`, `@"`, `$"`, `#"`, `"#`, `)"`, "=end", "<?", "?>", "\\\n", "\\\r"}

// preservesBalance reports whether the lines changed cannot alter the result of
// checkBalance for the file: they have the bracket count of the lines that they replace,
// and neither can open or close a multi-line string or comment. This fast path avoids
// lexing the file, which makes an edit 1.3 times as fast at 4,000 lines, and 1.5 times at 40,000.
func preservesBalance(lang language, old, new *text, changed lineRange) bool {
	deleted, inserted := sliceChangedLines(old, new, changed)
	isEdited := func(delimiter string) bool {
		return strings.Contains(deleted, delimiter) || strings.Contains(inserted, delimiter)
	}
	mayCloseHeredoc := lang.has(featureHeredocs) && strings.Contains(old.body, "<<") // any line can
	if mayCloseHeredoc || slices.ContainsFunc(multilineDelimiters, isEdited) {
		return false
	}
	oldCount, oldErrorOffset := lang.checkBalance(deleted)
	newCount, newErrorOffset := lang.checkBalance(inserted)
	quotesArePaired := strings.Count(deleted, `"`)%2 == 0 && strings.Count(inserted, `"`)%2 == 0
	return quotesArePaired && oldCount == newCount && oldErrorOffset == 0 && newErrorOffset == 0
}

// checkConflictMarkers returns a warning if new has more markers of merge conflicts
// outside complete conflicts than old has, and otherwise "".
func checkConflictMarkers(old, new *text, diff []lineChange) string {
	editsMarker := func(c lineChange) bool {
		return c.old.containsFunc(func(i int) bool { return isConflictMarker(old, i) }) || c.new.containsFunc(func(i int) bool { return isConflictMarker(new, i) })
	}
	// A line of ======= alone may underline a heading.
	if !slices.ContainsFunc(diff, editsMarker) || !strings.Contains(old.body+new.body, "<<<<<<<") && !strings.Contains(new.body, ">>>>>>>") {
		return ""
	}
	if lines := findStrayMarkers(new); len(lines) > len(findStrayMarkers(old)) {
		return fmt.Sprintf("the file has only part of a merge conflict's markers (line numbers: %v)", lines[:min(len(lines), 5)])
	}
	return ""
}

// findStrayMarkers returns the line numbers of the markers in t that are not part of a complete conflict.
func findStrayMarkers(t *text) (lines []int) {
	var markers []byte // the first byte of each of lines
	for i := range t.lineCount() {
		if isConflictMarker(t, i) {
			markers = append(markers, t.line(i)[0])
			markers = bytes.TrimSuffix(bytes.TrimSuffix(markers, []byte("<=>")), []byte("<|=>"))
			lines = append(lines, i+1)[:len(markers)]
		}
	}
	return lines
}

// isConflictMarker reports whether line i of t is a marker that git writes in a merge conflict.
func isConflictMarker(t *text, i int) bool {
	return isOneOf(t.body[t.lineStarts[i]], "<|=>") && hasAnyPrefix(t.line(i)+" ", "<<<<<<< ", "||||||| ", "======= ", ">>>>>>> ")
}

// checkDocComments returns a warning if a change of diff inserts code between a doc comment
// or decorator and its definition, and otherwise "".
func checkDocComments(lang language, old, new *text, diff []lineChange) string {
	for _, c := range diff {
		if lang.has(featureData) || c.new.len() <= c.old.len() || c.new.lo == 0 || c.old.lo == old.lineCount() {
			continue
		}
		// header was directly below the line above c, and is now at index, if anywhere.
		header, index := old.line(c.old.lo), min(c.new.hi, new.lineCount()-1)
		for index > c.new.lo && new.line(index) != header {
			index--
		}
		start := findDocStart(lang, new, c.new.lo-1, header)
		if start >= 0 && isFirstHeaderLast(lang, new.slice(start, c.new.lo)+header) && !isFirstHeaderLast(lang, new.slice(start, index+1)) {
			return fmt.Sprintf("new code separates the doc comment or decorator at line %d from its definition, now at line %d", start+1, index+1)
		}
	}
	return ""
}

// findDocStart returns the first line of the decorator or comment that ends at line last
// of t, if it applies to header, a line below it. Otherwise it returns -1. A comment
// without the syntax of a doc comment applies only if header has a definition's keyword.
func findDocStart(lang language, t *text, last int, header string) int {
	const maxDocLines = 300 // keeps the time linear in the number of changes
	indent, start := leadingWhitespace(header), last
	for start > max(last-maxDocLines, 0) && hasAnyPrefix(strings.TrimPrefix(t.line(start), indent), " ", "\t", ")", "]", "})") {
		start--
	}
	first, kind := strings.TrimPrefix(t.line(start), indent), classifyHeader(lang, header[len(indent):], 0)
	isComment := hasAnyPrefix(first, "//", "/*", "# ") && !hasAnyPrefix(first, "//!", "/*!")
	isDefinition := kind == statementFunction || kind == statementType || lang.startsDecorator(header[len(indent):])
	if isNotBlank(header) && (hasAnyPrefix(first, "///", "/**") || lang.startsDecorator(first) || isComment && isDefinition) {
		return start
	}
	return -1
}

// isFirstHeaderLast reports whether only comments, directives and decorators precede the
// last line of source.
func isFirstHeaderLast(lang language, source string) bool {
	f := lexSourceFile(lang, splitLines(source, detectLineSeparator(source)))
	first := slices.IndexFunc(f.lines, func(line lineSummary) bool { return line.kind == lineCode })
	return first < 0 || f.scanStatement(first, len(f.lines)).header == len(f.lines)-1
}
