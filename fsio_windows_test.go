package hashline

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

func TestRootRelativePath(t *testing.T) {
	s := newTestWorkspace(t, Options{})
	for _, name := range []string{"/c/proj/x", `\c\proj\x`, "/x"} {
		assertErrorIs(t, s.tryApply(name, createEdit("x")), ErrOutside)
	}
	assertEqual(t, s.readTree(), map[string]string{".": "/"})

	inside := filepath.ToSlash(strings.TrimPrefix(s.path("f"), filepath.VolumeName(s.root)))
	assertEqual(t, s.mustApply(inside, createEdit("x")).Path, s.path("f"))
}

// statOpenFile returns a FileInfo that has the current file ID of name. On Windows, the
// result of os.Stat loads the ID lazily, in os.SameFile.
func (s *testWorkspace) statOpenFile(name string) fs.FileInfo {
	f := must(os.Open(s.path(name)))
	defer f.Close()
	return must(f.Stat())
}

func TestEditReplacesByRename(t *testing.T) {
	s := newTestWorkspace(t, Options{})
	s.writeFile("f", "a\n")
	before := s.statOpenFile("f")
	s.mustApply("f", appendEdit("b"))
	if os.SameFile(before, s.statOpenFile("f")) {
		t.Error("f has the same file ID, expected a rename")
	}
	assertEqual(t, s.readTree(), map[string]string{".": "/", "f": "a\nb\n"})
}

func TestWritersDoNotBlockEachOthersRename(t *testing.T) {
	const writers, edits = 4, 40
	s := newTestWorkspace(t, Options{})
	s.writeFile("f", "")
	var wg sync.WaitGroup
	for writer := range writers {
		workspace := s.reopen(Options{})
		workspace.injectAtStep("overwrite", func() error {
			t.Error("the file was written in place")
			return nil
		})
		wg.Go(func() {
			for i := range edits {
				if err := workspace.tryApply("f", appendEdit(fmt.Sprint(writer, i))); err != nil {
					t.Error(err)
				}
			}
		})
	}
	wg.Wait()
	assertEqual(t, strings.Count(s.readFile("f"), "\n"), writers*edits)
	s.assertNoTempFiles()
}

func TestFileOpenInAnotherProgram(t *testing.T) {
	s := newTestWorkspace(t, Options{})
	lockHolder := must(os.Open(s.writeFile("f", "a\n"))) // allows writes, but blocks rename and delete
	defer lockHolder.Close()
	s.mustApply("f", appendEdit("b"))
	assertContains(t, fmt.Sprint(s.tryApplyAll(inFile("f", Edit{Op: OpDeleteFile, Anchor: s.readAnchors("f")[1]}))), refusalPrefix)
	assertContains(t, fmt.Sprint(s.tryApplyAll(inFile("f", toFile("g", Edit{Op: OpRenameFile})))), refusalPrefix)
	assertEqual(t, s.readTree(), map[string]string{".": "/", "f": "a\nb\n"})
}

func TestWaitingWriterDoesNotBlockRollback(t *testing.T) {
	s := newTestWorkspace(t, Options{})
	s.writeFile("f", "a\n")
	other, waiting, done := s.reopen(Options{}), make(chan struct{}), make(chan error)
	other.injectAtStep("lock", sync.OnceValue(func() error {
		close(waiting)
		return nil
	}))
	s.failRenameOf("last", func() {
		go func() { done <- other.tryApply("f", appendEdit("external")) }()
		<-waiting
	})
	start := time.Now()
	err := s.tryApplyAll(inFile("f", appendEdit("internal")), inFile("last", createEdit("x")))
	assertErrorIs(t, <-done, nil)
	assertContains(t, fmt.Sprint(err), refusalPrefix)
	if elapsed := time.Since(start); elapsed >= lockTimeout {
		t.Errorf("the rollback took %v, expected less than %v", elapsed, lockTimeout)
	}
	assertEqual(t, s.readTree(), map[string]string{".": "/", "f": "a\nexternal\n"})
}

func TestPathAliasesDoNotBypassGuards(t *testing.T) {
	s := newTestWorkspace(t, Options{Deny: []string{"/private/", "/missing/", "*.pem"}})
	for _, name := range []string{"private/key", "a.pem", ".ssh/config", ".npmrc", ".git/config", "bare/HEAD", "bare/objects/x", "bare/refs/x", "d/f"} {
		s.writeFile(name, "hunter2\n")
	}
	before := s.readTree()
	listAliases := func(first, rest string) (paths []string) {
		for _, end := range []string{".", " ", ". .", ":s", "::$DATA", "::$INDEX_ALLOCATION"} {
			paths = append(paths, "./"+first+end+rest)
		}
		for _, start := range []string{" ", ". ", ".. ", "..."} {
			paths = append(paths, "./"+start+"/"+first+rest)
		}
		return paths
	}
	for first, rest := range map[string]string{
		"private": "/new", "missing": "/new", "new.pem": "", "a.pem": "", ".ssh": "/authorized_keys", ".aws": "/credentials", ".netrc": "",
		".git": "/hooks/pre-commit", "d/.git": "", "bare": "/hooks/pre-commit",
	} {
		for _, path := range listAliases(first, rest) {
			if s.tryApply(path, createEdit("x")) == nil || s.tryApplyAll(inFile("d/f", toFile(path, Edit{Op: OpRenameFile}))) == nil {
				t.Errorf("%q was created", path)
			}
		}
	}
	for first, rest := range map[string]string{"private": "/key", "a.pem": "", ".ssh": "/config", ".npmrc": "", ".git": "/config", "bare": "/config"} {
		for _, path := range listAliases(first, rest) {
			for _, reply := range []Reply{s.callTool("read", `{"path":%s}`, quoteJSON(path)), s.callTool("grep", `{"pattern":"hunter","path":%s}`, quoteJSON(path))} {
				if strings.Contains(reply.Text, "hunter2") {
					t.Errorf("%q was displayed", path)
				}
			}
		}
	}
	assertEqual(t, s.readTree(), before)
}

func TestIllegalNames(t *testing.T) {
	confined := newTestWorkspace(t, Options{})
	confined.writeFile("a.go", "a\n")
	for _, s := range []*testWorkspace{confined, confined.reopen(Options{Unconfined: true})} {
		for _, name := range []string{"new.", "new ", "d./new", "a.go:stream", "a?", "a|b"} {
			err := s.tryApply("./"+name, createEdit("x"))
			assertErrorIs(t, err, ErrInvalid)
			if !strings.HasSuffix(err.Error(), "Use another name") {
				t.Errorf("%q: the error does not end with the advice: %v", name, err)
			}
		}
		if s.tryApply("NUL", createEdit("x")) == nil {
			t.Error("NUL was created")
		}
		for _, name := range []string{"a.go:12", `"a.go"`} {
			assertContains(t, s.callTool("read", `{"path":%s}`, quoteJSON(name)).Text, "Perhaps you mean a.go")
		}
	}
	assertErrorIs(t, confined.tryApply("../a?", createEdit("x")), ErrOutside)
	assertEqual(t, confined.readTree(), map[string]string{".": "/", "a.go": "a\n"})
}

// createJunction creates a directory junction, or skips the test if they are unsupported.
func (s *testWorkspace) createJunction(name, target string) {
	out, err := exec.Command("cmd", "/c", "mklink", "/J", s.path(name), target).CombinedOutput()
	if err != nil || !pathExists(s.path(name)) {
		s.t.Skipf("no junctions: %v: %s", err, out)
	}
}

func TestJunctions(t *testing.T) {
	outside, s := newTestWorkspace(t, Options{}), newTestWorkspace(t, Options{Deny: []string{"/denied"}})
	outside.writeFile("f", "secret\n")
	s.writeFile("denied/f", "secret\n")
	s.writeFile("d/f", "inside\n")
	s.createJunction("in", s.path("d"))
	s.createJunction("out", outside.root)
	s.createJunction("alias", s.path("denied"))
	outside.createJunction("project", s.root)

	assertEqual(t, s.mustApply("in/f", replaceEdit(s.readAnchors("d/f")[1], "edited")).Path, s.path("d/f"))
	assertEqual(t, s.mustApply("in/e/new", createEdit("x")).Path, s.path("d/e/new"))
	for name, expected := range map[string]error{"out": ErrOutside, "alias": fs.ErrPermission} {
		assertErrorIs(t, discardValue(s.Read(t.Context(), name+"/f", ReadOptions{})), expected)
		assertErrorIs(t, s.tryApply(name+"/f", appendEdit("x")), expected)
		assertErrorIs(t, s.tryApply(name+"/new", createEdit("x")), expected)
	}
	assertEqual(t, s.grepPaths("secret", GrepOptions{NoIgnore: true}), nil)

	viaJunction := (&testWorkspace{t: t, root: outside.path("project")}).reopen(Options{})
	assertEqual(t, viaJunction.mustApply(viaJunction.path("d/f"), appendEdit("x")).Path, s.path("d/f"))
}

func TestIsOnOtherShare(t *testing.T) {
	roots := []allowedRoot{{path: `\\host\share\project`, requested: `Z:\project`}}
	local := []string{`\\HOST\share\project\f`, `C:\f`, `\\?\C:\f`}
	remote := []string{`\\host\more\f`, `//elsewhere/share/f`, `\\?\UNC\elsewhere\share\f`, `\\.\pipe\p`}
	assertEqual(t, slices.DeleteFunc(slices.Concat(local, remote), func(path string) bool { return isOnOtherShare(path, roots) }), local)
}

// describeMetadata returns the attribute flags, creation time, owner and ACL of a file.
func (s *testWorkspace) describeMetadata(name string) string {
	file := must(os.Open(s.path(name)))
	defer file.Close()
	data := must(file.Stat()).Sys().(*syscall.Win32FileAttributeData)
	return fmt.Sprintf("%x %v %q", data.FileAttributes, data.CreationTime, must(readAttributes(file)))
}

func TestRewriteAndUndoKeepMetadata(t *testing.T) {
	for name, setMetadata := range map[string]func(path string) error{
		"hidden": func(path string) error {
			return syscall.SetFileAttributes(must(syscall.UTF16PtrFromString(path)), syscall.FILE_ATTRIBUTE_HIDDEN|syscall.FILE_ATTRIBUTE_ARCHIVE)
		},
		"ACL": func(path string) error {
			return exec.Command("icacls", path, "/inheritance:r", "/grant:r", os.Getenv("USERNAME")+":F").Run()
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newTestWorkspace(t, Options{})
			mustSucceed(setMetadata(s.writeFile("f", "a\n")))
			before := s.describeMetadata("f")
			s.mustApply("f", appendEdit("b"))
			assertEqual(t, s.describeMetadata("f"), before)
			s.mustApplyAll(undoEdit(s.mustApplyAll(inFile("f", Edit{Op: OpDeleteFile, Anchor: s.readAnchors("f")[1]}))))
			assertEqual(t, s.describeMetadata("f"), before)
		})
	}
}

// A reparsePointInfo has the exported field of the fs.FileInfo of package os.
type reparsePointInfo struct {
	fs.FileInfo
	ReparseTag uint32
}

func (reparsePointInfo) Mode() fs.FileMode { return fs.ModeIrregular | 0o666 }

func TestCloudPlaceholderIsRegular(t *testing.T) {
	if _, ok := reflect.TypeOf(must(os.Lstat("."))).Elem().FieldByName("ReparseTag"); !ok {
		t.Fatal("the fs.FileInfo of package os has no field ReparseTag")
	}
	for name, c := range map[string]struct {
		tag      uint32
		expected fs.FileMode
	}{"cloud": {0x9000001A, 0}, "cloud variant": {0x9000701A, 0}, "junction": {0xA0000003, fs.ModeIrregular}} {
		t.Run(name, func(t *testing.T) {
			info := &reparsePointInfo{ReparseTag: c.tag}
			assertEqual(t, [2]fs.FileMode{getFileType(info), getEntryType(fs.FileInfoToDirEntry(info))}, [2]fs.FileMode{c.expected, c.expected})
		})
	}
}
