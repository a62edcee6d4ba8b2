package hashline

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
)

// commitUntilKilled runs in a child process. It makes one call with every kind of write, and
// kills the process before killStep: a step number, counted from 1, or a step and a file name.
func (s *testWorkspace) commitUntilKilled(killStep string) {
	edits := append(s.setUpAllWriteKinds(), inFile("linked", appendEdit("2")))
	var stepCount atomic.Int32
	s.storage.(*diskStorage).injectFault = func(step, name string) error {
		if step != "lock" && (killStep == fmt.Sprint(stepCount.Add(1)) || killStep == step+" "+name) {
			must(os.FindProcess(os.Getpid())).Kill()
			select {}
		}
		return nil
	}
	s.mustApplyAll(edits...)
}

// The trees before and after the call of commitUntilKilled.
var (
	treeBeforeCommit = map[string]string{
		".": "/", "source": "source 1\nsource 2\n", "dest": "dest 1\ndest 2\n", "deleted": "deleted 1\ndeleted 2\n", "old": "old 1\nold 2\n",
		"linked": "1\n", "link": "1\n",
	}
	treeAfterCommit = map[string]string{
		".": "/", "source": "", "dest": "dest 1\ndest 2\nsource 1\n", "d": "/", "d/new": "x\nsource 2\n", "e": "/", "e/renamed": "old 1\nold 2\n3\n",
		"linked": "1\n2\n", "link": "1\n2\n",
	}
)

// newInterruptedWorkspace returns a workspace in which commitUntilKilled has run, and the exit error of its process.
func newInterruptedWorkspace(t *testing.T, killStep string) (*testWorkspace, error) {
	s := newTestWorkspace(t, Options{})
	mustSucceed(os.Link(s.writeFile("linked", "1\n"), s.path("link")))
	err := newChildCommand(s, "kill at "+killStep).Run()
	mustSucceed(os.RemoveAll(s.path("ledger")))
	return s, err
}

// interruptAtFirstRename returns a workspace with a staged call that has changed no file.
func interruptAtFirstRename(t *testing.T) *testWorkspace {
	s, _ := newInterruptedWorkspace(t, "rename dest")
	assertContains(t, s.readFile(journalName), stagedMarker)
	return s
}

func (s *testWorkspace) listRoot() string { return s.callTool("read", `{"file_path":"."}`).Text }

const completedNote = "\n[Note: an earlier call that changes 6 files was interrupted, and has now been completed."

func TestKillAtEachStepOfCommit(t *testing.T) {
	outcomes := map[string]int{}
	for step := 1; ; step++ {
		s, err := newInterruptedWorkspace(t, fmt.Sprint(step))
		if err == nil {
			assertEqual(t, s.readTree(), treeAfterCommit)
			break
		}
		outcome, expected := "old", treeBeforeCommit
		if strings.Contains(s.listRoot(), completedNote) {
			outcome, expected = "new", treeAfterCommit
		}
		outcomes[outcome]++
		tree := s.readTree()
		if runtime.GOOS == "windows" && outcome == "old" { // the temp files that serve as locks precede the journal
			maps.DeleteFunc(tree, func(name, _ string) bool { return strings.HasSuffix(name, tempSuffix) })
		}
		t.Run(fmt.Sprint("step ", step), func(t *testing.T) { assertEqual(t, tree, expected) })
		assertLess(t, step, 100)
	}
	assertLess(t, 10, min(outcomes["old"], outcomes["new"]))
}

// These states arise between two system calls of one step.
func TestRecoveryWithinStep(t *testing.T) {
	for name, c := range map[string]struct {
		killStep string
		advance  func(s *testWorkspace) error
	}{
		"creation": {"rename new", func(s *testWorkspace) error {
			return os.Link(s.path("d/"+auxiliaryName("new", tempSuffix)), s.path("d/new"))
		}},
		"rename": {"rename dest", func(s *testWorkspace) error {
			mustSucceed(os.Rename(s.path(auxiliaryName("old", tempSuffix)), s.path("old")))
			return os.Link(s.path("old"), s.path("e/renamed"))
		}},
		"overwrite": {"overwrite linked", func(s *testWorkspace) error { return os.WriteFile(s.path("linked"), []byte("1\n2"), 0) }},
	} {
		t.Run(name, func(t *testing.T) {
			s, _ := newInterruptedWorkspace(t, c.killStep)
			mustSucceed(c.advance(s))
			assertContains(t, s.listRoot(), completedNote)
			assertEqual(t, s.readTree(), treeAfterCommit)
		})
	}
}

func TestEveryToolRecovers(t *testing.T) {
	for name, c := range map[string]struct{ tool, args, expected string }{
		"read":         {"read", `{"file_path":"e/renamed"}`, ":3" + completedNote},
		"failed read":  {"read", `{"file_path":"deleted"}`, "no such file"},
		"grep":         {"grep", `{"pattern":"^3"}`, ":3" + completedNote},
		"edit":         {"edit", `{"file_path":"dest","edits":[{"old_text":"source 1","new_text":"source 1"}]}`, completedNote},
		"refused edit": {"edit", `{"file_path":"dest","edits":[{"old_text":"absent","new_text":""}]}`, refusalPrefix},
	} {
		t.Run(name, func(t *testing.T) {
			s := interruptAtFirstRename(t)
			reply := s.callTool(c.tool, "%s", c.args).Text
			assertContains(t, reply, completedNote)
			assertEqual(t, s.readTree(), treeAfterCommit)
			assertContains(t, reply, c.expected)
			assertOmits(t, s.callTool(c.tool, "%s", c.args).Text, "interrupted")
		})
	}
}

func TestRecoveryNoteFitsMaxBytes(t *testing.T) {
	s := interruptAtFirstRename(t).reopen(Options{MaxBytes: 1000})
	s.writeFile("long", sampleCode(100))
	reply := s.callTool("read", `{"file_path":"long"}`).Text
	assertContains(t, reply, completedNote)
	assertLess(t, len(reply), 1000)
}

func TestDryRunOnlyReportsInterruptedCall(t *testing.T) {
	s := interruptAtFirstRename(t)
	before, dryRun := s.readTree(), s.reopen(Options{DryRun: true})
	assertContains(t, must(s.Preview(t.Context(), inFile("dest", appendEdit("x")))).String(), "cannot be completed yet: this is a dry run")
	listing := dryRun.listRoot()
	assertContains(t, listing, "cannot be completed yet: this is a dry run")
	assertOmits(t, listing, auxiliaryPrefix)
	assertEqual(t, dryRun.grepPaths("staged", GrepOptions{NoIgnore: true}), nil)
	assertEqual(t, s.readTree(), before)
}

func TestRecoverySkipsFiles(t *testing.T) {
	for name, c := range map[string]struct {
		opts     Options
		external map[string]string
		skipped  map[string]string // the expected content
		named    string
	}{
		"changed file": {external: map[string]string{"deleted": "external\n"}, named: "Check deleted.]"},
		"source of a changed file": {
			external: map[string]string{"dest": "external\n"}, skipped: map[string]string{"source": treeBeforeCommit["source"]}, named: "Check dest, source.]",
		},
		"denied file": {
			opts: Options{Deny: []string{"/deleted"}}, skipped: map[string]string{"deleted": treeBeforeCommit["deleted"]}, named: "Check (denied).]",
		},
	} {
		t.Run(name, func(t *testing.T) {
			s, expected := interruptAtFirstRename(t).reopen(c.opts), maps.Clone(treeAfterCommit)
			for name, content := range c.external {
				s.writeFile(name, content)
			}
			maps.Copy(expected, c.external)
			maps.Copy(expected, c.skipped)
			assertContains(t, s.listRoot(), c.named)
			if c.opts.Deny != nil {
				os.Remove(s.path(auxiliaryName("deleted", backupTempSuffix))) // recovery touches nothing of a denied path
				os.Remove(s.path(auxiliaryName("deleted", tempSuffix)))
			}
			assertEqual(t, s.readTree(), expected)
		})
	}
}

func TestJournalPathsPassGuards(t *testing.T) {
	s, r := newGrantingWorkspace(t, Options{DenyWrite: []string{".mcp.json"}})
	s.writeFile("target", "")
	s.createSymlink(".mcp.json", "target")
	defer r.assertRequests()
	for _, path := range []string{r.outside.path("f"), s.path(".git/HEAD"), s.path(".env"), s.path("a/.mcp.json"), s.path("target")} {
		mustSucceed(os.MkdirAll(filepath.Dir(path), 0o777))
		mustSucceed(os.WriteFile(path, []byte("text\n"), 0o666))
		journal := must(os.Create(s.path(journalName)))
		fmt.Fprintln(journal, formatFileID(journal, must(journal.Stat())))
		fmt.Fprintf(journal, journalEntryFormat+stagedMarker, path, "", fileState{true, "text\n"}.formatDigest(), absentDigest, 0, "")
		journal.Close()
		assertContains(t, s.listRoot(), "Check (denied)")
		assertEqual(t, string(must(os.ReadFile(path))), "text\n")
	}
}

func TestCopiedJournalDoesNothing(t *testing.T) {
	s := newTestWorkspace(t, Options{})
	mustSucceed(os.CopyFS(s.root, os.DirFS(interruptAtFirstRename(t).root)))
	before := s.readTree()
	assertOmits(t, s.listRoot(), "interrupted")
	assertEqual(t, s.readTree(), before)
	s.mustApplyAll(inFile("source", appendEdit("x")), inFile("dest", appendEdit("x")))
	assertAbsent(t, s.path(journalName))
}

func TestJournalCannotBeWritten(t *testing.T) {
	s := newTestWorkspace(t, Options{Unconfined: true})
	s.writeFile("f", "")
	for _, name := range []string{journalName, strings.ToUpper(journalName), journalName + "/f"} {
		assertErrorIs(t, s.tryApply(name, createEdit("x")), fs.ErrPermission)
		assertErrorIs(t, s.tryApplyAll(inFile("f", toFile(name, Edit{Op: OpRenameFile}))), fs.ErrPermission)
	}
}

func TestJournalInUseIsNotRecovered(t *testing.T) {
	s := interruptAtFirstRename(t)
	before, holder := s.readTree(), must(os.Open(s.path(journalName)))
	defer holder.Close()
	assertEqual(t, tryLock(holder), lockAcquired)
	assertOmits(t, s.listRoot(), "interrupted")
	assertEqual(t, s.readTree(), before)
}

func TestCommitDoesNotReplaceUnrecoveredJournal(t *testing.T) {
	s := interruptAtFirstRename(t)
	s.injectAtStep("write", func() error { return syscall.EMFILE })
	err := s.tryApplyAll(inFile("a", createEdit("x")), inFile("b", createEdit("x")))
	assertErrorIs(t, err, errInterruptedCall)
	assertContains(t, err.Error(), "cannot be completed yet")
	s.injectAtStep("", nil)
	assertContains(t, s.listRoot(), completedNote)
	assertEqual(t, s.readTree(), treeAfterCommit)
}

func TestCallOnOneFileHasNoJournal(t *testing.T) {
	s := newTestWorkspace(t, Options{})
	steps := s.recordSteps("create")
	s.mustApply("f", createEdit("x"))
	assertEqual(t, *steps, []string{"create " + auxiliaryName("f", tempSuffix)})
}
