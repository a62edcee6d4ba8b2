package hashline

import (
	"bufio"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
)

// injectAtStep calls f before step in each write. The step fails if f returns an error.
func (s *testWorkspace) injectAtStep(step string, f func() error) {
	s.storage.(*diskStorage).injectFault = func(name, _ string) error {
		if name == step {
			return f()
		}
		return nil
	}
}

func TestFailureAtEachStepOfWrite(t *testing.T) {
	for _, step := range []string{"create", "write", "chmod", "sync", "rename"} {
		for _, cause := range []error{syscall.EIO, syscall.ENOSPC} {
			t.Run(step+" "+cause.Error(), func(t *testing.T) {
				s := newTestWorkspace(t, Options{})
				s.writeFile("f", "old\n")
				edit := replaceEdit(s.readAnchors("f")[1], "new")
				s.injectAtStep(step, func() error { return cause })
				err := s.tryApply("f", edit)
				assertErrorIs(t, err, cause)
				assertContains(t, err.Error(), refusalPrefix+"f: "+step+" failed: ")
				if step != "chmod" {
					assertErrorIs(t, s.tryApply("g", createEdit("x")), cause)
				}
				assertEqual(t, len(must(os.ReadDir(s.root))), 1)
				assertEqual(t, s.readFile("f"), "old\n")
				s.injectAtStep("", nil)
				assertEqual(t, s.mustApply("f", edit).New, "new\n")
			})
		}
	}
}

func TestExternalChangeDuringWrite(t *testing.T) {
	s := newTestWorkspace(t, Options{})
	path := s.writeFile("f", "a\nb\nc\n")
	edit := replaceEdit(s.readAnchors("f")[3], "C")
	s.injectAtStep("sync", sync.OnceValue(func() error {
		modTime := must(os.Stat(path)).ModTime()
		s.writeFile("f", "A\nb\nc\n") // same size and modification time
		return os.Chtimes(path, modTime, modTime)
	}))
	s.mustApply("f", edit)
	assertEqual(t, s.readFile("f"), "A\nb\nC\n")

	s.injectAtStep("sync", func() error { s.writeFile("g", "external\n"); return nil })
	assertErrorIs(t, s.tryApply("g", createEdit("internal")), os.ErrExist)
	assertEqual(t, s.readFile("g"), "external\n")
	s.assertNoTempFiles()
}

func TestKilledWriter(t *testing.T) {
	s, rng := newTestWorkspace(t, Options{}), rand.New(rand.NewPCG(5, 6))
	original := strings.Repeat("x and some more\n", 3000)
	replaced := strings.ReplaceAll(original, "x", "xx")
	for range 15 {
		s.writeFile("f", original)
		s.killChild("toggle", time.Duration(rng.IntN(8000))*time.Microsecond)
		if got := s.readFile("f"); got != original && got != replaced {
			t.Fatalf("the file is torn, at %d bytes", len(got))
		}
	}
}

// killChild starts a child process with job, and kills it delay after its first edit.
// That edit verifies that the files left by the previous kill do not block a write.
func (s *testWorkspace) killChild(job string, delay time.Duration) {
	s.t.Helper()
	cmd := newChildCommand(s, job)
	out := must(cmd.StdoutPipe())
	mustSucceed(cmd.Start())
	assertEqual(s.t, must(bufio.NewReader(out).ReadString('\n')), "\n")
	time.Sleep(delay)
	mustSucceed(cmd.Process.Kill())
	cmd.Wait()
}

// setUpAllWriteKinds creates files, and returns edits that move lines from "source"
// to "dest" and to a new file, delete one file, and edit and rename another.
func (s *testWorkspace) setUpAllWriteKinds() []Edit {
	for _, name := range []string{"source", "dest", "deleted", "old"} {
		s.writeFile(name, name+" 1\n"+name+" 2\n")
	}
	anchors := s.readAnchors("source")
	return []Edit{
		inFile("source", toFile("dest", moveEdit(anchors[1], anchors[1], EOF))), inFile("source", toFile("d/new", moveEdit(anchors[2], anchors[2], EOF))), inFile("d/new", createEdit("x")),
		inFile("deleted", Edit{Op: OpDeleteFile, Anchor: s.readAnchors("deleted")[1]}),
		inFile("old", appendEdit("3")), inFile("old", toFile("e/renamed", Edit{Op: OpRenameFile})),
	}
}

// failNthStep makes step n of the following writes fail, counting from 0, and if
// persistent is set, all later steps too. failed records whether any step failed.
func (s *testWorkspace) failNthStep(n int, persistent bool) (failed *atomic.Bool) {
	var steps atomic.Int32
	failed = new(atomic.Bool)
	s.storage.(*diskStorage).injectFault = func(step, _ string) error {
		if step == "lock" || step == "link" || step == "cleanup" { // their failure is not an error
			return nil
		}
		index := int(steps.Add(1)) - 1
		isLaterFailure := persistent && index > n
		if index == n || isLaterFailure {
			failed.Store(true)
			return syscall.EIO
		}
		return nil
	}
	return failed
}

func TestFailureAtEachStepOfCommit(t *testing.T) {
	for _, persistent := range []bool{false, true} {
		for n := 0; ; n++ {
			s := newTestWorkspace(t, Options{})
			edits := s.setUpAllWriteKinds()
			before, failed := s.readTree(), s.failNthStep(n, persistent)
			err := s.tryApplyAll(edits...)
			if !failed.Load() {
				assertErrorIs(t, err, nil)
				if n <= 15 {
					t.Errorf("the commit has %d steps, expected more than 15", n)
				}
				break
			}
			assertErrorIs(t, err, syscall.EIO)
			after := s.readTree()
			if strings.HasPrefix(err.Error(), refusalPrefix) {
				assertEqual(t, after, before)
				continue
			}
			if !persistent {
				t.Fatalf("a single failure at step %d was not rolled back: %v", n, err)
			}
			_, reported, _ := strings.Cut(err.Error(), "could not be rolled back: ")
			for _, name := range []string{"source", "dest", "deleted", "old", "d/new"} {
				if strings.Contains(reported, name) != (after[name] != before[name]) {
					t.Errorf("step %d: %s was %q and is %q, but the error is: %v", n, name, before[name], after[name], err)
				}
			}
			assertContains(t, fmt.Sprint(after), "source 1")
			assertContains(t, fmt.Sprint(after), "source 2")
		}
	}
}

func TestUndoAndRollbackOfEachWriteKind(t *testing.T) {
	for name, c := range map[string]struct {
		edit     Edit
		expected map[string]string
	}{
		"edit":   {inFile("file", appendEdit("x")), map[string]string{"file": "x\n"}},
		"create": {inFile("d/new", createEdit("x")), map[string]string{"file": "", "d": "/", "d/new": "x\n"}},
		"delete": {inFile("file", Edit{Op: OpDeleteFile}), map[string]string{}},
		"rename": {inFile("file", toFile("d/new", Edit{Op: OpRenameFile})), map[string]string{"d": "/", "d/new": ""}},
		"case":   {inFile("file", toFile("FILE", Edit{Op: OpRenameFile})), map[string]string{"FILE": ""}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newTestWorkspace(t, Options{})
			s.writeFile("file", "")
			before := s.readTree()
			expected := maps.Clone(c.expected)
			expected["."] = "/"
			batch := s.mustApplyAll(c.edit)
			assertEqual(t, s.readTree(), expected)
			s.mustApplyAll(undoEdit(batch))
			assertEqual(t, s.readTree(), before)

			s.failRenameOf("last", func() {})
			assertContains(t, fmt.Sprint(s.tryApplyAll(c.edit, inFile("last", createEdit("x")))), refusalPrefix)
			assertEqual(t, s.readTree(), before)
		})
	}
}

// failRenameOf makes the rename step of file call beforeFailure, and then fail.
func (s *testWorkspace) failRenameOf(file string, beforeFailure func()) {
	s.storage.(*diskStorage).injectFault = func(step, name string) error {
		if step != "rename" || name != file {
			return nil
		}
		beforeFailure()
		return syscall.EIO
	}
}

func TestRollbackKeepsDestinationIfSourceFails(t *testing.T) {
	s := newTestWorkspace(t, Options{})
	edits := s.setUpAllWriteKinds()[:1]
	s.writeFile("z", "")
	s.failRenameOf("z", func() { s.writeFile("source", "external\n") })
	assertContains(t, fmt.Sprint(s.tryApplyAll(append(edits, inFile("z", appendEdit("x")))...)), "could not be rolled back: dest, source.")
	assertEqual(t, [2]string{s.readFile("source"), s.readFile("dest")}, [2]string{"external\n", "dest 1\ndest 2\nsource 1\n"})
}

func TestExternalChangeDuringCommitRetries(t *testing.T) {
	s := newTestWorkspace(t, Options{})
	s.writeFile("a", "a\n")
	s.writeFile("b", "b\n")
	s.injectAtStep("rename", sync.OnceValue(func() error { s.writeFile("b", "external\n"); return nil }))
	s.mustApplyAll(inFile("a", appendEdit("1")), inFile("b", appendEdit("2")))
	assertEqual(t, s.readTree(), map[string]string{".": "/", "a": "a\n1\n", "b": "external\n2\n"})
}

func TestEveryFileIsSyncedBeforeAnyRename(t *testing.T) {
	s := newTestWorkspace(t, Options{})
	edits := s.setUpAllWriteKinds()
	var synced atomic.Int32
	defer func(original func(*os.File) error) { syncFile = original }(syncFile)
	syncFile = func(f *os.File) error {
		if strings.HasSuffix(f.Name(), tempSuffix) {
			synced.Add(1)
		}
		return nil
	}
	s.injectAtStep("rename", func() error {
		assertEqual(t, synced.Load(), 4)
		return nil
	})
	s.mustApplyAll(edits...)
}

// recordSteps returns the list to which each later step in kinds is appended, with its file's base name.
func (s *testWorkspace) recordSteps(kinds ...string) *[]string {
	var mu sync.Mutex
	steps := new([]string)
	s.storage.(*diskStorage).injectFault = func(step, name string) error {
		mu.Lock()
		defer mu.Unlock()
		if slices.Contains(kinds, step) {
			*steps = append(*steps, step+" "+must(filepath.Rel(s.root, makeAbsolute(s.root, name))))
		}
		return nil
	}
	return steps
}

func TestDestinationDirectoryIsSyncedBeforeSourceIsRenamed(t *testing.T) {
	s := newTestWorkspace(t, Options{})
	s.writeFile("source", "a\nb\n")
	s.writeFile("d/dest", "")
	anchor, steps := s.readAnchors("source")[1], s.recordSteps("rename", "directory sync")
	s.mustApplyAll(inFile("source", toFile("d/dest", moveEdit(anchor, anchor, EOF))))
	assertEqual(t, *steps, []string{"directory sync .", "rename dest", "directory sync d", "rename source"})
}

func TestBackupDirectoryIsSyncedBeforeOverwrite(t *testing.T) {
	s := newTestWorkspace(t, Options{})
	mustSucceed(os.Link(s.writeFile("f", "a\n"), s.path("link")))
	steps := s.recordSteps("overwrite", "directory sync")
	s.mustApply("f", appendEdit("b"))
	assertEqual(t, *steps, []string{"directory sync .", "overwrite f"})
}

func TestRollbackCreatesNoFile(t *testing.T) {
	for name, linkErr := range map[string]error{"hard links": nil, "copies": errors.ErrUnsupported} {
		t.Run(name, func(t *testing.T) {
			s := newTestWorkspace(t, Options{})
			edits := append(s.setUpAllWriteKinds(), inFile("linked", appendEdit("x")), inFile("last", Edit{Op: OpDeleteFile}))
			mustSucceed(os.Link(s.writeFile("linked", "a\n"), s.path("link")))
			s.writeFile("last", "")
			before := s.readTree()
			var isCommitting atomic.Bool
			s.storage.(*diskStorage).injectFault = func(step, name string) error {
				switch {
				case step == "link":
					return linkErr
				case step == "rename" || step == "overwrite":
					isCommitting.Store(true)
				case step == "remove" && name == "last":
					return syscall.EIO
				case isCommitting.Load() && (step == "create" || step == "write"):
					return syscall.ENOSPC
				}
				return nil
			}
			assertErrorIs(t, s.tryApplyAll(edits...), syscall.EIO)
			assertEqual(t, s.readTree(), before)
		})
	}
}

// moveFirstLine moves the first line of the file from to the end of the file to, and
// appends it to "log", in one call.
func (s *testWorkspace) moveFirstLine(from, to string) error {
	page := must(s.Read(s.t.Context(), from, ReadOptions{Limit: 1})).Lines()
	return s.tryApplyAll(inFile(from, toFile(to, moveEdit(page[0].Anchor, page[0].Anchor, EOF))), inFile("log", appendEdit(page[0].Text)))
}

func TestKillDuringCommit(t *testing.T) {
	s, rng := newTestWorkspace(t, Options{}), rand.New(rand.NewPCG(7, 8))
	var lines string
	for i := range 500 {
		lines += fmt.Sprintf("line %d.\n", i)
	}
	for range 20 {
		s.writeFile("a", lines)
		s.writeFile("b", "")
		s.writeFile("log", "")
		s.killChild("move", time.Duration(rng.IntN(5000))*time.Microsecond)
		a, b := s.readFile("a"), s.readFile("b")
		duplicatedBytes := len(a) + len(b) - len(lines)
		if !strings.HasPrefix(lines, b) || !strings.HasSuffix(lines, a) || duplicatedBytes < 0 || duplicatedBytes > len("line 499.\n") {
			t.Fatalf("a line is lost, or a file is torn: %d and %d bytes of %d", len(a), len(b), len(lines))
		}
		s.readAnchors("log") // completes the call
		assertEqual(t, [2]string{s.readFile("b") + s.readFile("a"), s.readFile("log")}, [2]string{lines, s.readFile("b")})
	}
	mustSucceed(s.moveFirstLine("a", "b")) // on Windows, removes the temp files that served as locks
	s.assertNoTempFiles()
}

func TestUnsupportedStepsDoNotStopAnEdit(t *testing.T) {
	for _, step := range []string{"sync", "chmod"} {
		t.Run(step, func(t *testing.T) {
			s := newTestWorkspace(t, Options{})
			mustSucceed(os.Chmod(s.writeFile("f", "a\n"), 0o640))
			mode := must(os.Stat(s.path("f"))).Mode()
			s.injectAtStep(step, func() error { return errors.ErrUnsupported })
			s.mustApply("f", appendEdit("b"))
			assertEqual(t, [2]any{s.readFile("f"), must(os.Stat(s.path("f"))).Mode()}, [2]any{"a\nb\n", mode})
			s.assertNoTempFiles()
		})
	}
}

func TestStaleAuxiliaryFiles(t *testing.T) {
	s, longName := newTestWorkspace(t, Options{}), strings.Repeat("n", 250)
	for _, name := range []string{"f", longName} {
		s.writeFile(name, "text\n")
		s.writeFile(auxiliaryName(name, tempSuffix), "text of a secret\n")
	}
	backup := s.writeFile(auxiliaryName("f", backupSuffix), "text as it was\n")
	assertEqual(t, s.reopen(Options{Unconfined: true}).grepPaths("text", GrepOptions{NoIgnore: true}), []string{"f", longName})
	assertErrorIs(t, discardValue(s.Read(t.Context(), auxiliaryName("f", tempSuffix), ReadOptions{})), os.ErrPermission)
	assertContains(t, must(s.Read(t.Context(), "f", ReadOptions{})).String(), backup)
	assertContains(t, s.mustApply("f", appendEdit("1")).String(), backup)
	assertContains(t, fmt.Sprint(s.tryApply("f", substringEdit(Anchor{}, "absent", ""))), backup)
	s.mustApply(longName, appendEdit("1"))
	s.writeFile("deleted", "")
	s.writeFile(auxiliaryName("deleted", tempSuffix), "text")
	s.mustApplyAll(inFile("deleted", Edit{Op: OpDeleteFile}))

	s.injectAtStep("rename", func() error { return errNeedsInPlace })
	s.mustApply("f", appendEdit("2"))
	assertEqual(t, slices.Sorted(maps.Keys(s.readTree())), []string{".", auxiliaryName("f", backupSuffix), "f", longName})
	assertEqual(t, s.readFile(auxiliaryName("f", backupSuffix)), "text as it was\n")
}
