package hashline

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/fstest"
	"time"
)

// A faultyFS is a memFS whose WriteFile calls onWrite instead of writing, and then fails.
type faultyFS struct {
	*memFS
	onWrite    func(name string, old, new []byte)
	writeCount int
}

var errConnectionLost = errors.New("the connection broke")

func (f *faultyFS) WriteFile(_ context.Context, name string, old, new []byte) error {
	f.writeCount++
	f.onWrite(name, old, new)
	return errConnectionLost
}

func TestFSErrorIsReadBack(t *testing.T) {
	for content, expected := range map[string]string{
		"one\ntwo\n": refusalPrefix, "zero\none\ntwo\n": "", "zero\non": "may be damaged", "zee\ntwo\n": "may be damaged", "": "may be damaged",
	} {
		t.Run(fmt.Sprintf("%q", content), func(t *testing.T) {
			files := &faultyFS{memFS: newMemFS(map[string]string{"f": "one\ntwo\n"})}
			files.onWrite = func(name string, _, _ []byte) { files.setFile(name, content) }
			err := discardValue(must(NewWorkspace(".", Options{FS: files})).Apply(t.Context(), "f", prependEdit("zero")))
			assertEqual(t, files.writeCount, 1)
			if expected == "" {
				assertErrorIs(t, err, nil)
				return
			}
			assertErrorIs(t, err, errConnectionLost)
			assertContains(t, err.Error(), expected)
			if expected != refusalPrefix && strings.Contains(err.Error(), refusalPrefix) {
				t.Errorf("a partial write is reported as a refusal: %v", err)
			}
		})
	}
}

// noRemoveFS hides the Remove method.
type noRemoveFS struct{ FS }

func TestFSWithoutRemove(t *testing.T) {
	files := newMemFS(map[string]string{"a": "a\n", "b": ""})
	s := &testWorkspace{Workspace: must(NewWorkspace(".", Options{FS: noRemoveFS{files}})), t: t}
	assertErrorIs(t, s.tryApplyAll(inFile("a", appendEdit("x")), inFile("b", Edit{Op: OpDeleteFile})), errors.ErrUnsupported)
	assertEqual(t, files.snapshot(), map[string]string{"a": "a\n", "b": ""})
}

func TestCancelBetweenFSWrites(t *testing.T) {
	for checkCount := 0; ; checkCount++ {
		files := newMemFS(map[string]string{"a": "a\n", "b": "b\n"})
		_, err := must(NewWorkspace(".", Options{FS: files})).ApplyAll(newCountdownContext(checkCount), inFile("a", appendEdit("x")), inFile("b", appendEdit("x")))
		if err == nil {
			return
		}
		assertErrorIs(t, err, context.Canceled)
		assertEqual(t, files.snapshot(), map[string]string{"a": "a\n", "b": "b\n"})
	}
}

func TestFilesAreDeletedLast(t *testing.T) {
	files := &faultyFS{memFS: newMemFS(map[string]string{"old": "a\n"}), onWrite: func(string, []byte, []byte) {}}
	s := &testWorkspace{Workspace: must(NewWorkspace(".", Options{FS: files})), t: t}
	assertErrorIs(t, s.tryApplyAll(inFile("old", Edit{Op: OpDeleteFile, Anchor: s.readAnchors("old")[1]}), inFile("new", createEdit("a"))), errConnectionLost)
	assertEqual(t, files.snapshot(), map[string]string{"old": "a\n"})
}

// A panickingFS is a memFS that panics at its write number panicAt, counted from 1.
type panickingFS struct {
	*memFS
	panicAt, writeCount int
	takesEffect         bool // the write precedes the panic
}

func (f *panickingFS) write(action func() error) error {
	if f.writeCount++; f.writeCount != f.panicAt {
		return action()
	}
	if f.takesEffect {
		action()
	}
	panic("broken")
}

func (f *panickingFS) WriteFile(ctx context.Context, name string, old, new []byte) error {
	return f.write(func() error { return f.memFS.WriteFile(ctx, name, old, new) })
}

func (f *panickingFS) Remove(ctx context.Context, name string, old []byte) error {
	return f.write(func() error { return f.memFS.Remove(ctx, name, old) })
}

func TestPanicInFSRollsBack(t *testing.T) {
	const writeCount = 6
	for _, takesEffect := range []bool{false, true} {
		for panicAt := 1; panicAt <= writeCount; panicAt++ {
			t.Run(fmt.Sprint("write ", panicAt, ", takes effect: ", takesEffect), func(t *testing.T) {
				before := map[string]string{"source": "a\nb\n", "dest": "", "old": "x\n", "deleted": ""}
				files := &panickingFS{memFS: newMemFS(before), panicAt: panicAt, takesEffect: takesEffect}
				s := &testWorkspace{Workspace: must(NewWorkspace(".", Options{FS: files})), t: t}
				anchor := s.readAnchors("source")[1]
				defer func() {
					assertEqual(t, recover(), any("broken"))
					assertEqual(t, files.snapshot(), before)
					s.mustApply("dest", appendEdit("no lock is held"))
				}()
				s.tryApplyAll(inFile("source", toFile("dest", moveEdit(anchor, anchor, EOF))),
					inFile("old", toFile("renamed", Edit{Op: OpRenameFile})), inFile("new", createEdit("x")), inFile("deleted", Edit{Op: OpDeleteFile}))
			})
		}
	}
}

// A dirFS is a directory on disk as an FS that follows symbolic links.
type dirFS struct {
	fs.ReadLinkFS
	root string
}

func newDirFS(root string) dirFS { return dirFS{os.DirFS(root).(fs.ReadLinkFS), root} }

func (f dirFS) WriteFile(_ context.Context, name string, _, new []byte) error {
	return os.WriteFile(filepath.Join(f.root, name), new, 0o666)
}

func TestFSLinks(t *testing.T) {
	s, outside := newTestWorkspace(t, Options{}), newTestWorkspace(t, Options{})
	for _, name := range []string{".env", "private/f", ".git/HEAD", "d/f"} {
		s.writeFile(name, "text\n")
	}
	s.createSymlink("d/up", "..")
	for name, target := range map[string]string{
		"file": outside.writeFile("f", "text\n"), "directory": outside.root, "dangling": outside.path("new"), "parent": "d/up/..", "settings": "d/up/.env",
		"public": "private", "store": ".git", "cycle": "cycle", "detour": "missing/../file", "absolute": s.path("d/f"), "relative": "d",
	} {
		mustSucceed(os.Symlink(filepath.FromSlash(target), s.path(name)))
	}
	s = s.reopen(Options{FS: newDirFS(s.root), Deny: []string{"private"}})
	for path, expected := range map[string]error{
		"file": ErrOutside, "directory/f": ErrOutside, "directory/a/b": ErrOutside, "dangling": ErrOutside, "parent/f": ErrOutside,
		"settings": errSecret, "public/f": errDenied, "store/config": fs.ErrPermission, "cycle": ErrInvalid, "detour": ErrInvalid,
	} {
		assertErrorIs(t, discardValue(s.Read(t.Context(), path, ReadOptions{})), expected)
		assertErrorIs(t, discardValue(s.Grep(t.Context(), "text", GrepOptions{Path: path})), expected)
		assertErrorIs(t, s.tryApply(path, appendEdit("x")), expected)
	}
	assertErrorIs(t, s.tryApply("dangling", createEdit("x")), ErrOutside)
	assertErrorIs(t, s.tryApplyAll(inFile("absolute", toFile("g", Edit{Op: OpRenameFile}))), ErrInvalid)
	assertEqual(t, s.grepPaths("text", GrepOptions{NoIgnore: true}), []string{"d/f"})
	assertEqual(t, s.mustApply("absolute", replaceEdit(s.readAnchors("relative/f")[1], "new")).Path, s.path("d/f"))
}

func TestFSLinkCreatedDuringHook(t *testing.T) {
	for name, edit := range map[string]Edit{"d/f": appendEdit("x"), "d/new": createEdit("x")} {
		s, outside := newTestWorkspace(t, Options{}), newTestWorkspace(t, Options{})
		s.writeFile("d/f", "text\n")
		mustSucceed(os.Chtimes(outside.writeFile("f", "text\n"), time.Time{}, must(os.Stat(s.path("d/f"))).ModTime()))
		s = s.reopen(Options{FS: newDirFS(s.root), BeforeWrite: func(context.Context, *ApplyResult) error {
			mustSucceed(os.RemoveAll(s.path("d")))
			s.createSymlink("d", outside.root)
			return nil
		}})
		assertErrorIs(t, s.tryApply(name, edit), ErrOutside)
		assertEqual(t, outside.readTree(), map[string]string{".": "/", "f": "text\n"})
	}
}

func TestFSLinkToSecretCreatedDuringHook(t *testing.T) {
	files := readOnlyMapFS{fstest.MapFS{".env": {Data: []byte("A=1\n")}}}
	replaceWithLink := func() { files.MapFS["f"] = &fstest.MapFile{Data: []byte(".env"), Mode: fs.ModeSymlink} }
	for _, opts := range []Options{
		{FS: files, Approve: func(context.Context, *Batch) error { replaceWithLink(); return nil }},
		{FS: files, Format: func(_ context.Context, _, text string) (string, error) { replaceWithLink(); return text, nil }},
	} {
		files.MapFS["f"] = &fstest.MapFile{Data: []byte("abc\n")}
		assertErrorIs(t, discardValue(must(NewWorkspace(".", opts)).Apply(t.Context(), "f", appendEdit("x"))), errSecret)
	}
}

func TestFSParentOfLinkTarget(t *testing.T) {
	s := newTestWorkspace(t, Options{})
	for _, name := range []string{"f", "d/f", "d/e/f"} {
		s.writeFile(name, name)
	}
	s.createSymlink("link", filepath.FromSlash("d/e"))
	s.createSymlink("d/alias", "f")
	s = s.reopen(Options{FS: newDirFS(s.root)})
	assertEqual(t, string(must(s.ReadFile(t.Context(), "link/../f"))), "d/f")
	assertErrorIs(t, s.tryApplyAll(inFile("link/../alias", toFile("g", Edit{Op: OpRenameFile}))), ErrInvalid)
}

func TestFSFileCreatedDuringHook(t *testing.T) {
	files := newMemFS(nil)
	w := must(NewWorkspace(".", Options{FS: files, BeforeWrite: func(context.Context, *ApplyResult) error {
		files.setFile("f", "external\n")
		return nil
	}}))
	assertErrorIs(t, discardValue(w.Apply(t.Context(), "f", createEdit("x"))), fs.ErrExist)
}

// A remoteFS calls onCall before each call of its methods, where a real one makes a round trip.
type remoteFS struct {
	*memFS
	onCall func()
}

func (f remoteFS) Open(name string) (fs.File, error) {
	f.onCall()
	return f.memFS.Open(name)
}

func (f remoteFS) WriteFile(ctx context.Context, name string, old, new []byte) error {
	f.onCall()
	return f.memFS.WriteFile(ctx, name, old, new)
}

// A remoteLinkFS is a remoteFS that is also an fs.ReadLinkFS. It has no links.
type remoteLinkFS struct{ remoteFS }

func (f remoteLinkFS) Lstat(name string) (fs.FileInfo, error) { return fs.Stat(f.remoteFS, name) }
func (f remoteLinkFS) ReadLink(string) (string, error)        { return "", fs.ErrInvalid }

// A remoteScenario is a call on 436 files in a remoteFS.
type remoteScenario struct {
	name     string
	maxCalls int
	run      func(context.Context, *Workspace) error
	expected error
}

func listRemoteScenarios() []remoteScenario {
	read := func(path string) func(context.Context, *Workspace) error {
		return func(ctx context.Context, w *Workspace) error { return discardValue(w.Read(ctx, path, ReadOptions{})) }
	}
	edit := func(path string) func(context.Context, *Workspace) error {
		return func(ctx context.Context, w *Workspace) error {
			return discardValue(w.Apply(ctx, path, appendEdit("x")))
		}
	}
	search := func(ctx context.Context, w *Workspace) error {
		return discardValue(w.Grep(ctx, "needle", GrepOptions{}))
	}
	readFile := func(ctx context.Context, w *Workspace) error { return discardValue(w.ReadFile(ctx, "src/p1/f1.go")) }
	return []remoteScenario{
		{"read", 4, read("src/p1/f1.go"), nil},
		{"readFile", 4, readFile, nil},
		{"edit", 8, edit("src/p1/f1.go"), nil},
		{"readMissing", 8, read("src/p1/f1.py"), fs.ErrNotExist},
		{"editMissing", 8, edit("src/p1/missing.go"), fs.ErrNotExist},
		{"editMissingDirectory", 8, edit("SRC/P1/a/b/f1.go"), fs.ErrNotExist},
		{"search", 436 + 18 + 1, search, nil}, // each file, each directory, and .git/info/exclude
	}
}

// newRemoteWorkspace returns a workspace with every hook for a remoteScenario.
func newRemoteWorkspace(hasLinks bool, onCall func()) *Workspace {
	files := remoteFS{newMemFS(nil), onCall}
	for i := range 436 {
		files.setFile(fmt.Sprintf("src/p%d/f%d.go", i%16, i), "package p\n")
	}
	files.setFile("src/p2/f2.go", "needle\n")
	opts := Options{
		FS:          files,
		Format:      func(_ context.Context, _, text string) (string, error) { return text, nil },
		BeforeWrite: func(context.Context, *ApplyResult) error { return nil },
		Approve:     func(context.Context, *Batch) error { return nil },
	}
	if hasLinks {
		opts.FS = remoteLinkFS{files}
	}
	return must(NewWorkspace(".", opts))
}

func TestFSCallCounts(t *testing.T) {
	for _, scenario := range listRemoteScenarios() {
		for _, hasLinks := range []bool{false, true} {
			t.Run(fmt.Sprint(scenario.name, "/links=", hasLinks), func(t *testing.T) {
				var callCount atomic.Int64
				assertErrorIs(t, scenario.run(t.Context(), newRemoteWorkspace(hasLinks, func() { callCount.Add(1) })), scenario.expected)
				maxCalls := scenario.maxCalls
				if hasLinks && scenario.name == "edit" {
					maxCalls = 13 // three directories are listed again after Format, and after Approve
				}
				assertLess(t, int(callCount.Load()), maxCalls+1)
			})
		}
	}
}

// BenchmarkRemoteFS reports the number of FS calls, and the time at 20 ms for each.
func BenchmarkRemoteFS(b *testing.B) {
	for _, scenario := range listRemoteScenarios() {
		for _, hasLinks := range []bool{false, true} {
			b.Run(fmt.Sprint(scenario.name, "/links=", hasLinks), func(b *testing.B) {
				var callCount atomic.Int64
				w := newRemoteWorkspace(hasLinks, func() {
					callCount.Add(1)
					time.Sleep(20 * time.Millisecond)
				})
				for b.Loop() {
					assertErrorIs(b, scenario.run(b.Context(), w), scenario.expected)
				}
				b.ReportMetric(float64(callCount.Load())/float64(b.N), "calls/op")
			})
		}
	}
}

// Each read of each scenario stalls in turn. If the wait did not end, the test would deadlock.
func TestCancelStalledFSCall(t *testing.T) {
	for _, scenario := range listRemoteScenarios() {
		for _, hasLinks := range []bool{false, true} {
			for stallAt := int64(1); stallAt <= 6; stallAt++ { // the write of an edit is a later call
				var callCount atomic.Int64
				ctx, cancel := context.WithCancel(t.Context())
				err := scenario.run(ctx, newRemoteWorkspace(hasLinks, func() {
					if callCount.Add(1) == stallAt {
						cancel()
						<-t.Context().Done()
					}
				}))
				cancel()
				isFinal := errors.Is(err, fs.ErrNotExist) && scenario.expected != nil // only the suggestions were canceled
				if callCount.Load() >= stallAt && !isFinal && !errors.Is(err, context.Canceled) {
					t.Errorf("%s with call %d stalled returned %v, expected context.Canceled", scenario.name, stallAt, err)
				}
			}
		}
	}
}

// A stalledFile is a file whose Read calls onRead first, and whose Close signals closed.
type stalledFile struct {
	fs.File
	onRead func()
	closed chan<- bool
}

func (f stalledFile) Read(p []byte) (int, error) {
	f.onRead()
	return f.File.Read(p)
}

func (f stalledFile) Close() error {
	f.closed <- true
	return f.File.Close()
}

// A stalledFS is a memFS whose file "f" is a stalledFile.
type stalledFS struct {
	*memFS
	file stalledFile
}

func (f stalledFS) Open(name string) (_ fs.File, err error) {
	if f.file.File, err = f.memFS.Open(name); err != nil || name != "f" {
		return f.file.File, err
	}
	return f.file, nil
}

func TestCancelStalledFileRead(t *testing.T) {
	for _, run := range []func(context.Context, *Workspace) error{
		func(ctx context.Context, w *Workspace) error { return discardValue(w.Read(ctx, "f", ReadOptions{})) },
		func(ctx context.Context, w *Workspace) error { return discardValue(w.ReadFile(ctx, "f")) },
		func(ctx context.Context, w *Workspace) error { return discardValue(w.Grep(ctx, "text", GrepOptions{})) },
		func(ctx context.Context, w *Workspace) error { return discardValue(w.Apply(ctx, "f", appendEdit("x"))) },
	} {
		ctx, cancel := context.WithCancel(t.Context())
		resume, closed := make(chan bool), make(chan bool)
		stall := func() {
			cancel()
			<-resume
		}
		files := stalledFS{newMemFS(map[string]string{"f": "text\n"}), stalledFile{onRead: stall, closed: closed}}
		assertErrorIs(t, run(ctx, must(NewWorkspace(".", Options{FS: files}))), context.Canceled)
		<-closed // while Read is stalled
		close(resume)
	}
}
