package hashline

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"strings"
	"testing"
)

func TestGitAppliesUnifiedAboveTheRoot(t *testing.T) {
	requireGit(t)
	for name, c := range map[string]struct {
		hasRepository  bool
		applyDirectory string
	}{"in a repository": {true, "."}, "without a repository": {false, "project"}} {
		t.Run(name, func(t *testing.T) {
			top := newTestWorkspace(t, Options{})
			if c.hasRepository {
				top.runGit("", "init", "-q")
			}
			for _, name := range []string{"sub/inside", "above", "a b", "gone", "renamed"} {
				top.writeFile("project/"+name, name+"\n")
			}
			s := (&testWorkspace{t: t, root: top.path("project/sub")}).reopen(Options{Unconfined: true})
			project, git := &testWorkspace{t: t, root: top.path("project")}, &testWorkspace{t: t, root: top.path(c.applyDirectory)}
			for _, edits := range [][]Edit{
				{inFile("../above", appendEdit("x"))},
				{
					inFile("inside", appendEdit("y")), inFile("../a b", appendEdit("y")), inFile("../d/new", createEdit("y")), inFile("../empty", createEdit()),
					inFile("../gone", Edit{Op: OpDeleteFile, Anchor: s.readAnchors("../gone")[1]}), inFile("../renamed", toFile("moved", Edit{Op: OpRenameFile})),
				},
			} {
				patch, batch := must(s.Preview(t.Context(), edits...)).Unified(), s.mustApplyAll(edits...)
				assertEqual(t, copyThroughJSON(batch)[0].Unified(), patch)
				expected := project.readTree()
				s.mustApplyAll(undoEdit(batch))
				git.runGit(patch, "-c", "core.autocrlf=false", "apply")
				assertEqual(t, project.readTree(), expected)
			}
		})
	}
}

// sampleBatchFiles are the files before the call of newSampleBatch.
var sampleBatchFiles = map[string]string{"edited": "a\nb\nc\n", "latin1": "caf\xe9\n", "logo": "\x89PNG\x00\xff", "old": "d\n", "run": "go\n"}

// newSampleBatch makes a call that has every kind of change.
func newSampleBatch(t testing.TB) (*testWorkspace, *Batch) {
	s := newTestWorkspace(t, Options{DiffContext: 1})
	for name, content := range sampleBatchFiles {
		mustSucceed(os.Chmod(s.writeFile(name, content), 0o644))
	}
	mustSucceed(os.Chmod(s.path("run"), 0o755))
	return s, s.mustApplyAll(
		asModelEdit(inFile("edited", replaceEdit(s.readAnchors("edited")[2], "B"))), inFile("latin1", appendEdit("e")), inFile("logo", Edit{Op: OpDeleteFile}),
		inFile("old", toFile("d/new", Edit{Op: OpRenameFile})), inFile("old", appendEdit("f")), inFile("empty", createEdit()),
		inFile("run", Edit{Op: OpDeleteFile, Anchor: s.readAnchors("run")[1]}))
}

// assertSameFiles asserts that a and b have the same patch, and files with the same exported fields.
func assertSameFiles(t *testing.T, a, b *Batch) {
	t.Helper()
	listFields := func(batch *Batch) (fields []any) {
		for _, r := range batch.Files {
			fields = append(fields, r.Path, r.Old, r.New, r.Created, r.Deleted, r.Added, r.Removed, r.Replacements, r.Repairs, r.Moves, r.Diff)
		}
		return append(fields, batch.Unified())
	}
	assertEqual(t, listFields(a), listFields(b))
}

func TestBatchSurvivesJSON(t *testing.T) {
	s, batch := newSampleBatch(t)
	decoded := copyThroughJSON(batch)[0]
	assertSameFiles(t, decoded, batch)
	assertEqual(t, []string{decoded.ID, decoded.Files[0].ID, decoded.String()}, []string{batch.ID, batch.ID, batch.String()})
	assertEqual(t, must(json.Marshal(*decoded)), must(json.Marshal(batch)))

	fromApply := s.reopen(Options{ManyFiles: true}).mustApply("edited", toFile("renamed", Edit{Op: OpRenameFile}))
	s.mustRevert(copyThroughJSON(&Batch{Files: []*ApplyResult{fromApply}})...)
	assertEqual(t, s.readFile("edited"), "a\nB\nc\n")
}

func TestPathThatIsNotUTF8SurvivesJSON(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("file names must be Unicode")
	}
	s := newTestWorkspace(t, Options{})
	batch := s.mustApplyAll(inFile("caf\xe9", createEdit()))
	assertSameFiles(t, copyThroughJSON(batch)[0], batch)
}

// The golden file was written by the first release that had the format. Never regenerate it.
const goldenBatchPath = "testdata/batch_v1.json"

func TestGoldenBatchOfVersion1(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("the golden file has Unix paths and modes")
	}
	s, batch := newSampleBatch(t)
	replacer := strings.NewReplacer("/project", s.root, "ZPMQVR", batch.ID, `"Group": 0`, fmt.Sprint(`"Group": `, getGroupID(must(os.Stat(s.path("edited"))))))
	golden := []byte(replacer.Replace(string(must(os.ReadFile(goldenBatchPath)))))
	var decoded Batch
	mustSucceed(json.Unmarshal(golden, &decoded))
	assertSameFiles(t, &decoded, batch)

	var goldenValue, currentValue any
	mustSucceed(json.Unmarshal(golden, &goldenValue))
	mustSucceed(json.Unmarshal(must(json.Marshal(&decoded)), &currentValue))
	assertContainsJSON(t, "batch", currentValue, goldenValue)

	s.reopen(Options{}).mustRevert(&decoded)
	tree := s.readTree()
	delete(tree, ".")
	assertEqual(t, tree, sampleBatchFiles)
	assertEqual(t, s.getMode("run"), fs.FileMode(0o755))
}

// assertContainsJSON asserts that actual equals expected, apart from additional keys.
func assertContainsJSON(t *testing.T, path string, actual, expected any) {
	switch expected := expected.(type) {
	case map[string]any:
		for key, value := range expected {
			assertContainsJSON(t, path+"."+key, actual.(map[string]any)[key], value)
		}
	case []any:
		for i, value := range expected {
			assertContainsJSON(t, fmt.Sprint(path, ".", i), actual.([]any)[i], value)
		}
	default:
		if !reflect.DeepEqual(actual, expected) {
			t.Errorf("%s is %v, expected %v", path, actual, expected)
		}
	}
}

func TestBatchJSONWithoutVersion(t *testing.T) {
	s := newTestWorkspace(t, Options{})
	var batch Batch
	mustSucceed(json.Unmarshal(fmt.Appendf(nil, `{"ID":"ZPMQVR","Files":[{"Path":%s,"Old":"a\n","New":"b\n","Added":1}]}`, quoteJSON(s.writeFile("f", "b\n"))), &batch))
	assertEqual(t, []any{batch.ID, batch.Files[0].Old, batch.Files[0].Added}, []any{"ZPMQVR", "a\n", 1})
	assertErrorIs(t, s.tryRevert(&batch), ErrInvalid) // it may have lost bytes, modes and renames
	assertErrorIs(t, s.tryRevert(copyThroughJSON(&batch)...), ErrInvalid)
}

func TestInvalidBatchJSON(t *testing.T) {
	for data, expected := range map[string]string{
		`{"Files":"another layout","Version":2}`:                  "version 2",
		`{"Version":1,"Files":3}`:                                 "Files",
		`{"Version":1,"Files":[{"Renamed":true,"Created":true}]}`: "Files[0]",
		`{"Version":1,"Files":[{"Created":true,"Deleted":true}]}`: "Files[0]",
	} {
		batch := Batch{ID: "unchanged"}
		err := json.Unmarshal([]byte(data), &batch)
		assertErrorIs(t, err, ErrInvalid)
		assertContains(t, err.Error(), expected)
		assertEqual(t, batch.ID, "unchanged")
	}
}

// FuzzBatchJSON checks that a decoded Batch encodes to an equal one, and that Revert either
// succeeds or changes nothing.
func FuzzBatchJSON(f *testing.F) {
	f.Add(must(os.ReadFile(goldenBatchPath)))
	for _, diff := range []string{"[1,2,1,2]", "[1,9,1,2]", "[-1,2,-1,2]", "[2,3,2,3],[1,2,1,2]", "[1,1,1,1]"} {
		f.Add([]byte(`{"Version":1,"Files":[{"Path":"/project/edited","Old":"a\nb\nc\n","New":"a\nB\nc\n","Undo":{"Diff":[` + diff + `]}}]}`))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var batch Batch
		if json.Unmarshal(data, &batch) != nil {
			return
		}
		assertSameFiles(t, copyThroughJSON(&batch)[0], &batch)
		files := newMemFS(map[string]string{"edited": "external\na\nB\nc\n", "latin1": "caf\xe9\ne\n", "d/new": "d\nf\n", "empty": ""})
		before := files.snapshot()
		if _, err := must(NewWorkspace(filepath.FromSlash("/project"), Options{FS: files})).Revert(t.Context(), &batch); err != nil {
			assertEqual(t, files.snapshot(), before)
		}
	})
}
