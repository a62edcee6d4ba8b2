package hashline

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

// newChildCommand returns a command that runs TestChild in this test binary with job.
func newChildCommand(s *testWorkspace, job string) *exec.Cmd {
	cmd := exec.Command(os.Args[0], "-test.run=^TestChild$")
	cmd.Env = append(os.Environ(), "CHILD_JOB="+job, "CHILD_ROOT="+s.root)
	return cmd
}

const editsPerWriter = 15

// TestChild is the child process of the multi-process tests. CHILD_JOB selects its work.
func TestChild(t *testing.T) {
	job, root := os.Getenv("CHILD_JOB"), os.Getenv("CHILD_ROOT")
	if job == "" {
		t.Skip("only runs as a child of other tests")
	}
	s := (&testWorkspace{t: t, root: root}).reopen(Options{LedgerDir: root + "/ledger"})
	for job == "toggle" {
		s.mustApply("f", Edit{Op: OpReplace, OldText: "x", Lines: []string{"xx"}, All: true})
		fmt.Println()
		s.mustApply("f", Edit{Op: OpReplace, OldText: "xx", Lines: []string{"x"}, All: true})
	}
	for job == "move" {
		mustSucceed(s.moveFirstLine("a", "b"))
		fmt.Println()
	}
	if step, ok := strings.CutPrefix(job, "kill at "); ok {
		s.reopen(Options{}).commitUntilKilled(step)
		return
	}
	if names, ok := strings.CutPrefix(job, "order "); ok {
		s = s.reopen(Options{})
		for i := range 2 * editsPerWriter {
			var edits []Edit
			for name := range strings.FieldsSeq(names) {
				edits = append(edits, inFile(name, appendEdit(fmt.Sprint(job, i))))
			}
			s.mustApplyAll(edits...)
		}
		return
	}
	assertErrorIs(t, s.incrementCounter("f", job), nil)
}

// incrementCounter increments the counter line of writer editsPerWriter times, and
// prepends a line each time. Each edit uses the anchor from the previous diff.
func (s *testWorkspace) incrementCounter(path, writer string) error {
	anchor := must(s.Grep(s.t.Context(), "^"+writer+" ", GrepOptions{Path: path})).Files[0].Rows()[0].Anchor
	for i := 1; i <= editsPerWriter; i++ {
		text := fmt.Sprint(writer, " ", i)
		result, err := s.Apply(s.t.Context(), path, replaceEdit(anchor, text), prependEdit(fmt.Sprint("by ", writer, i)))
		if err != nil {
			return err
		}
		anchor = result.Diff[slices.IndexFunc(result.Diff, func(r Row) bool { return r.Text == text })].Anchor
	}
	return nil
}

func TestConcurrentWritersLoseNoEdit(t *testing.T) {
	s, writers := newTestWorkspace(t, Options{}), strings.Fields("p1 p2 p3 shared1 shared2 shared3 own1 own2 own3")
	s.writeFile("f", "top\nof\nfile\n"+strings.Join(writers, " 0\n")+" 0\n")
	var wg sync.WaitGroup
	for _, writer := range writers {
		run := func() error { return s.incrementCounter("f", writer) }
		if writer[0] == 'p' {
			run = newChildCommand(s, writer).Run
		} else if writer[0] == 'o' {
			workspace := s.reopen(Options{})
			run = func() error { return workspace.incrementCounter(s.root+"/./f", writer) }
		}
		wg.Go(func() {
			if err := run(); err != nil {
				t.Error(writer, err)
			}
		})
	}
	wg.Wait()
	assertEqual(t, strings.Count(s.readFile("f"), "by "), len(writers)*editsPerWriter)
	assertEqual(t, strings.Count(s.readFile("f"), fmt.Sprintf(" %d\n", editsPerWriter)), len(writers))
}

func TestOppositeFileOrdersDoNotDeadlock(t *testing.T) {
	s := newTestWorkspace(t, Options{})
	for _, name := range []string{"a", "b", "c"} {
		s.writeFile(name, "")
	}
	var wg sync.WaitGroup
	for _, order := range []string{"order a b c", "order c b a"} {
		wg.Go(func() {
			if out, err := newChildCommand(s, order).CombinedOutput(); err != nil {
				t.Errorf("%v: %s", err, out)
			}
		})
	}
	wg.Wait()
	assertEqual(t, strings.Count(s.readFile("a"), "\n"), 4*editsPerWriter)
	assertEqual(t, s.readFile("b"), s.readFile("a"))
	assertEqual(t, s.readFile("c"), s.readFile("a"))
}

func TestTempFileServesAsLock(t *testing.T) {
	s := newTestWorkspace(t, Options{})
	s.writeFile("f", "")
	var wg sync.WaitGroup
	for writer := range 4 {
		workspace := s.reopen(Options{})
		workspace.injectAtStep("lock", func() error { return errors.ErrUnsupported })
		wg.Go(func() {
			for i := range 40 {
				if err := workspace.tryApply("f", appendEdit(fmt.Sprint(writer, i))); err != nil {
					t.Error(err)
				}
			}
		})
	}
	wg.Wait()
	assertEqual(t, strings.Count(s.readFile("f"), "\n"), 160)

	// An existing temp file blocks a write until it is stale.
	s.injectAtStep("lock", func() error { return errors.ErrUnsupported })
	temp := s.writeFile(auxiliaryName("f", tempSuffix), "half")
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	assertErrorIs(t, discardValue(s.Apply(ctx, "f", appendEdit("x"))), context.DeadlineExceeded)
	staleTime := time.Now().Add(-lockTimeout)
	mustSucceed(os.Chtimes(temp, staleTime, staleTime))
	s.mustApply("f", appendEdit("x"))
	s.assertNoTempFiles()
}
