package hashline

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/fstest"
	"unicode/utf16"

	"github.com/google/go-cmp/cmp"
)

func deleteEdit(start, end Anchor) Edit { return Edit{Op: OpDelete, Anchor: start, End: end} }

func indentEdit(start, end Anchor) Edit {
	return Edit{Op: OpIndent, Anchor: start, End: end, Lines: []string{" "}}
}

func moveEdit(start, end, after Anchor) Edit {
	return Edit{Op: OpMove, Anchor: start, End: end, After: after}
}

func insertAfter(anchor Anchor, text string) Edit {
	return Edit{Op: OpAppend, Anchor: anchor, Lines: []string{text}}
}

func insertBefore(anchor Anchor, text string) Edit {
	return Edit{Op: OpPrepend, Anchor: anchor, Lines: []string{text}}
}

func replaceRange(start, end Anchor, text string) Edit {
	return Edit{Op: OpReplace, Anchor: start, End: end, Lines: []string{text}}
}

func substringEdit(anchor Anchor, old, new string) Edit {
	return Edit{Op: OpReplace, Anchor: anchor, OldText: old, Lines: []string{new}}
}

// asModelEdit returns e with Repair set, which marks it as written by a model.
func asModelEdit(e Edit) Edit {
	e.Repair = true
	return e
}

// readAnchor reads only the given line of the file "f", and returns its anchor.
func (s *testWorkspace) readAnchor(line int) Anchor {
	return must(s.Read(s.t.Context(), "f", ReadOptions{Offset: line, Limit: 1})).Lines()[0].Anchor
}

// findAnchor returns the anchor of the first added or context row of r.Diff that equals text.
// It panics if no row matches.
func findAnchor(r *ApplyResult, text string) Anchor {
	for _, row := range anchoredLines(r.Diff) {
		if row.Text == text {
			return row.Anchor
		}
	}
	panic("no diff row has the text " + text)
}

// noConflict is the conflictReason of an edit that is applied.
const noConflict conflictReason = ""

// findConflictReason returns the reason of the first conflict that err wraps, or noConflict
// if err is nil. For any other error it returns err.Error(), so that a failed assertion prints the message.
func findConflictReason(err error) conflictReason {
	var c *conflict
	switch {
	case err == nil:
		return noConflict
	case errors.As(err, &c):
		return c.reason
	}
	return conflictReason(err.Error())
}

// assertConflict applies e to the file "f", and asserts that the conflict reason equals expected.
// Unless expected is noConflict, it also asserts that the file is unchanged.
func (s *testWorkspace) assertConflict(expected conflictReason, e Edit) {
	s.t.Helper()
	before := s.readFile("f")
	assertEqual(s.t, findConflictReason(s.tryApply("f", e)), expected)
	if expected != noConflict {
		assertEqual(s.t, s.readFile("f"), before)
	}
}

// asEditError returns the first EditError that err wraps.
func asEditError(t testing.TB, err error) (editErr *EditError) {
	t.Helper()
	if !errors.As(err, &editErr) {
		t.Fatalf("got error %v, expected an EditError", err)
	}
	return editErr
}

func assertLess[T int | int64](t testing.TB, got, limit T) {
	t.Helper()
	if got >= limit {
		t.Fatalf("got %d, expected less than %d", got, limit)
	}
}

func assertOmits(t testing.TB, got, substring string) {
	t.Helper()
	if strings.Contains(got, substring) {
		t.Fatalf("unexpected substring %q in:\n%s", substring, got)
	}
}

func assertAbsent(t testing.TB, path string) {
	t.Helper()
	assertErrorIs(t, discardValue(os.Lstat(path)), fs.ErrNotExist)
}

func inFile(path string, e Edit) Edit {
	e.Path = path
	return e
}

func toFile(path string, e Edit) Edit {
	e.To = path
	return e
}

func undoEdit(b *Batch) Edit { return Edit{Op: OpUndo, ID: b.ID} }

func (s *testWorkspace) mustApplyAll(edits ...Edit) *Batch {
	s.t.Helper()
	batch, err := s.ApplyAll(s.t.Context(), edits...)
	if err != nil {
		s.t.Fatal(err)
	}
	return batch
}

func (s *testWorkspace) tryApplyAll(edits ...Edit) error {
	return discardValue(s.ApplyAll(s.t.Context(), edits...))
}

// readTree maps each path under s.root to the file's content, or to "/" for a directory.
func (s *testWorkspace) readTree() map[string]string {
	contentByPath := map[string]string{}
	mustSucceed(fs.WalkDir(os.DirFS(s.root), ".", func(name string, entry fs.DirEntry, err error) error {
		if entry.IsDir() {
			contentByPath[name] = "/"
		} else {
			contentByPath[name] = s.readFile(name)
		}
		return err
	}))
	return contentByPath
}

func discardValue[T any](_ T, err error) error { return err }

func anchoredLines(rows []Row) (lines []Line) {
	for _, row := range rows {
		if row.Mark != '-' {
			lines = append(lines, row.Line)
		}
	}
	return lines
}

// A countdownContext is a context whose Err returns nil for remainingChecks calls,
// and context.Canceled afterwards.
type countdownContext struct {
	context.Context
	remainingChecks atomic.Int32
}

func newCountdownContext(checkCount int) *countdownContext {
	ctx := &countdownContext{Context: context.Background()}
	ctx.remainingChecks.Store(int32(checkCount))
	return ctx
}

func (c *countdownContext) Err() error {
	if c.remainingChecks.Add(-1) < 0 {
		return context.Canceled
	}
	return nil
}

// memFS is an in-memory FS.
type memFS struct {
	mu    sync.Mutex
	files fstest.MapFS
}

func newMemFS(files map[string]string) *memFS {
	m := &memFS{files: fstest.MapFS{}}
	for name, content := range files {
		m.setFile(name, content)
	}
	return m
}

func (m *memFS) setFile(name, content string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.files[name] = &fstest.MapFile{Data: []byte(content)}
}

func (m *memFS) readFile(name string) string { return string(must(fs.ReadFile(m, name))) }

func (m *memFS) Open(name string) (fs.File, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.files.Open(name)
}

func (m *memFS) WriteFile(_ context.Context, name string, old, new []byte) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if f := m.files[name]; (f == nil) != (old == nil) || f != nil && string(f.Data) != string(old) {
		return fmt.Errorf("%s has changed", name)
	}
	m.files[name] = &fstest.MapFile{Data: new}
	return nil
}

func (m *memFS) Remove(_ context.Context, name string, old []byte) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if f := m.files[name]; f == nil || string(f.Data) != string(old) {
		return fmt.Errorf("%s has changed", name)
	}
	delete(m.files, name)
	return nil
}

func (m *memFS) snapshot() map[string]string {
	m.mu.Lock()
	defer m.mu.Unlock()
	contentByPath := map[string]string{}
	for name, f := range m.files {
		contentByPath[name] = string(f.Data)
	}
	return contentByPath
}

// choiceReader consumes fuzz input, one byte for each choice.
type choiceReader []byte

func (r *choiceReader) intN(n int) int {
	if len(*r) == 0 {
		return 0
	}
	choice := (*r)[0]
	*r = (*r)[1:]
	return int(choice) % n
}

func chooseOne[T any](r *choiceReader, choices ...T) T { return choices[r.intN(len(choices))] }

func toUTF16(s string) string {
	var b []byte
	for _, unit := range utf16.Encode([]rune(s)) {
		b = append(b, byte(unit), byte(unit>>8))
	}
	return string(b)
}

var sampleBodies = []string{
	"", "a", "a\nb\nc\n", "a\r\nb\r\n\r\n", "a\rb\r", "a\r\n b\nab\r\n}\n}", "1%\r9%\nb", "\n\n\n", " a\n\n b\nb", "caf\xe9\nb\né\n",
}

func randomBytes(rng *rand.Rand, n int) []byte {
	b := make([]byte, n)
	for i := range b {
		b[i] = byte(rng.Uint32())
	}
	return b
}

// TestMain disables the user and system git configuration, which would affect Grep results.
func TestMain(m *testing.M) {
	emptyConfig := must(filepath.Abs("testdata/empty")) // os.DevNull is not a regular file on Windows
	os.Setenv("GIT_CONFIG_NOSYSTEM", "1")
	os.Setenv("GIT_CONFIG_GLOBAL", emptyConfig)
	os.Setenv("XDG_CONFIG_HOME", emptyConfig)
	os.Exit(m.Run())
}

// must returns v, and panics if err is not nil. It is for test setup.
func must[T any](v T, err error) T {
	mustSucceed(err)
	return v
}

func mustSucceed(err error) {
	if err != nil {
		panic(err)
	}
}

func assertEqual[T any](t testing.TB, got, expected T) {
	t.Helper()
	if diff := cmp.Diff(expected, got); diff != "" {
		t.Fatalf("(-expected +got):\n%s", diff)
	}
}

func assertContains(t testing.TB, got, substring string) {
	t.Helper()
	if !strings.Contains(got, substring) {
		t.Fatalf("missing substring %q in:\n%s", substring, got)
	}
}

func assertErrorIs(t testing.TB, err, expected error) {
	t.Helper()
	if !errors.Is(err, expected) {
		t.Fatalf("got error %v, expected %v", err, expected)
	}
}

// A testWorkspace is a workspace in a temporary directory.
type testWorkspace struct {
	*Workspace
	t    testing.TB
	root string
}

func newTestWorkspace(t testing.TB, opts Options) *testWorkspace {
	s := &testWorkspace{t: t, root: must(filepath.EvalSymlinks(t.TempDir()))}
	return s.reopen(opts)
}

// reopen returns a new workspace with opts and the same root as s.
func (s *testWorkspace) reopen(opts Options) *testWorkspace {
	w := must(NewWorkspace(s.root, opts))
	s.t.Cleanup(func() { w.Close() })
	return &testWorkspace{w, s.t, s.root}
}

func (s *testWorkspace) path(name string) string { return filepath.Join(s.root, name) }

// writeFile writes content to the file name as an external change, and returns its absolute path.
func (s *testWorkspace) writeFile(name, content string) string {
	mustSucceed(os.MkdirAll(filepath.Dir(s.path(name)), 0o777))
	mustSucceed(os.WriteFile(s.path(name), []byte(content), 0o666))
	return s.path(name)
}

func (s *testWorkspace) readFile(name string) string { return string(must(os.ReadFile(s.path(name)))) }

// readAnchors reads the file name, and returns its anchors indexed by line number.
// Index 0 is the zero Anchor.
func (s *testWorkspace) readAnchors(name string) []Anchor {
	return anchorsByLine(must(s.Read(s.t.Context(), name, ReadOptions{})))
}

func anchorsByLine(r *ReadResult) []Anchor {
	anchors := []Anchor{{}}
	for _, line := range r.Lines() {
		anchors = append(anchors, line.Anchor)
	}
	return anchors
}

func (s *testWorkspace) tryApply(name string, edits ...Edit) error {
	_, err := s.Apply(s.t.Context(), name, edits...)
	return err
}

func (s *testWorkspace) mustApply(name string, edits ...Edit) *ApplyResult {
	s.t.Helper()
	result, err := s.Apply(s.t.Context(), name, edits...)
	if err != nil {
		s.t.Fatal(err)
	}
	return result
}

// grepPaths returns the paths of the files in which Grep matches pattern.
func (s *testWorkspace) grepPaths(pattern string, opts GrepOptions) (paths []string) {
	for _, f := range must(s.Grep(s.t.Context(), pattern, opts)).Files {
		paths = append(paths, f.Path)
	}
	return paths
}

func (s *testWorkspace) assertNoTempFiles() {
	s.t.Helper()
	assertEqual(s.t, must(filepath.Glob(s.path(".hashline-*"))), nil)
}

func replaceEdit(anchor Anchor, lines ...string) Edit {
	return Edit{Op: OpReplace, Anchor: anchor, Lines: lines}
}

func appendEdit(lines ...string) Edit { return Edit{Op: OpAppend, Lines: lines} }

func prependEdit(lines ...string) Edit { return Edit{Op: OpPrepend, Lines: lines} }

// sampleCode returns lineCount lines of Go-like code, including duplicate lines.
func sampleCode(lineCount int) string {
	templates := []string{
		"// handle%d checks one request and passes it on.", "func handle%d(ctx context.Context, r *Request) error {",
		"\tvalue, err := lookup(ctx, r.Key, %d)", "\tif err != nil {", "\t\treturn fmt.Errorf(\"looking up %d: %%w\", err)", "\t}",
		"\tr.Results = append(r.Results, value.Scale(%d))", "\treturn nil", "}", "",
	}
	var b strings.Builder
	for i := range lineCount {
		if template := templates[i%len(templates)]; strings.Contains(template, "%d") {
			fmt.Fprintf(&b, template+"\n", i)
		} else {
			b.WriteString(template + "\n")
		}
	}
	return b.String()
}

// wordsToLines returns one line for each space-separated word of words.
// The word "_" becomes a blank line, and ">" becomes a tab.
func wordsToLines(words string) string {
	return strings.NewReplacer(" ", "\n", "_", "", ">", "\t").Replace(words) + "\n"
}

func createEdit(lines ...string) Edit { return Edit{Op: OpCreate, Lines: lines} }

func requireGit(t *testing.T) {
	if _, err := exec.LookPath("git"); err != nil {
		t.Skip("git is not in PATH")
	}
}

func (s *testWorkspace) runGit(stdin string, args ...string) string {
	s.t.Helper()
	cmd := exec.Command("git", args...)
	cmd.Dir, cmd.Stdin = s.root, strings.NewReader(stdin)
	out, err := cmd.CombinedOutput()
	if err != nil {
		s.t.Fatalf("git %s: %v: %s\n%s", args, err, out, stdin)
	}
	return string(out)
}

func quoteJSON(s string) string { return string(must(json.Marshal(s))) }

// callTool calls the tool "hashline_"+tool. args is a format string for its JSON arguments.
func (s *testWorkspace) callTool(tool, args string, values ...any) Reply {
	for _, candidate := range s.Tools() {
		if candidate.Name == "hashline_"+tool {
			return must(candidate.Call(s.t.Context(), fmt.Appendf(nil, args, values...)))
		}
	}
	panic("no tool " + tool)
}
