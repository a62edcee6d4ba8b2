package hashline_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"go/format"
	"io/fs"
	"log"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing/fstest"

	"github.com/hashline-go/hashline"
)

var ctx = context.Background()

// enterTempDir changes to a new temporary directory, and writes content to the file name.
// cleanup restores the working directory and deletes the temporary directory.
func enterTempDir(name, content string) (cleanup func()) {
	previousDir, getwdErr := os.Getwd()
	dir, mkdirErr := os.MkdirTemp("", "example")
	if err := errors.Join(getwdErr, mkdirErr, os.Chdir(dir), os.WriteFile(name, []byte(content), 0o666)); err != nil {
		log.Fatal(err)
	}
	return func() {
		os.Chdir(previousDir)
		os.RemoveAll(dir)
	}
}

func ExampleHash() {
	fmt.Println(hashline.Hash(1, "import os"), hashline.Hash(7, "  import  os"))
	fmt.Println(hashline.Hash(3, ""), hashline.Hash(6, ""))
	// Output:
	// ZTVK ZTVK
	// QTHW RKSY
}

func ExampleParseAnchor() {
	anchor, err := hashline.ParseAnchor(`+5#zstx:    return "world"`)
	fmt.Println(anchor.Line, anchor.Hash, err)
	// Output: 5 ZSTX <nil>
}

func ExampleRead() {
	defer enterTempDir("a.py", "import os\nimport sys\n\nmain()\n")()

	page, err := hashline.Read(ctx, "a.py", hashline.ReadOptions{Limit: 2})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(page)
	// Output:
	// 1#ZTVK:import os
	// 2#HBPH:import sys
	// [Lines 1-2 of 4. Continue with offset=3.]
}

func ExampleApply() {
	defer enterTempDir("a.py", "import os\nimport sys\n")()

	page, err := hashline.Read(ctx, "a.py", hashline.ReadOptions{})
	if err != nil {
		log.Fatal(err)
	}
	result, err := hashline.Apply(ctx, "a.py", hashline.Edit{
		Op: hashline.OpDelete, Anchor: page.Lines()[0].Anchor,
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(result)
	// Output:
	// Edit applied successfully (first change at line 1).
	//
	// <diff>
	// --- a.py
	// +++ a.py
	// -1#    :import os
	//  1#HBPH:import sys
	//
	// Note: later lines moved by -1. Earlier anchors of unchanged lines still work.
	// </diff>
}

// EditError.Current contains the current lines and anchors, so a retry needs no Read.
func ExampleEditError() {
	defer enterTempDir("a.py", "import os\n")()

	page, _ := hashline.Read(ctx, "a.py", hashline.ReadOptions{})
	os.WriteFile("a.py", []byte("import sys\n"), 0o666) // an external change

	_, err := hashline.Apply(ctx, "a.py", hashline.Edit{Op: hashline.OpDelete, Anchor: page.Lines()[0].Anchor})
	var editErr *hashline.EditError
	if errors.As(err, &editErr) {
		fmt.Println(errors.Is(err, hashline.ErrStale), editErr.Current)
	}
	// Output: true [{1#HBPH import sys}]
}

func ExampleGrep() {
	defer enterTempDir("a.py", "import os\nimport sys\n")()

	result, err := hashline.Grep(ctx, `s[a-z]+$`, hashline.GrepOptions{Glob: "*.py", Context: 1})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(result)
	// Output:
	// a.py
	//  1#ZTVK:import os
	// >2#HBPH:import sys
}

// findTool returns the tool of w with the given name.
func findTool(w *hashline.Workspace, name string) hashline.Tool {
	tools := w.Tools()
	return tools[slices.IndexFunc(tools, func(t hashline.Tool) bool { return t.Name == name })]
}

// An agent harness passes the tool definitions to its model, and forwards each tool call to Tool.Call.
func ExampleWorkspace_Tools() {
	defer enterTempDir("a.py", "import os\n")()

	w, err := hashline.NewWorkspace(".", hashline.Options{NoUndo: true})
	if err != nil {
		log.Fatal(err)
	}
	defer w.Close()

	for _, call := range [][2]string{ // tool name and JSON arguments
		{"hashline_read", `{"file_path": "a.py"}`},
		{"hashline_edit", `{"file_path": "a.py", "edits": [{"op": "append", "anchor": "1#NPBN", "new_text": "import sys"}]}`},
		{"hashline_grep", `{"pattern": "sys"}`},
	} {
		reply, err := findTool(w, call[0]).Call(ctx, json.RawMessage(call[1]))
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(reply.Text)
	}
	// Output:
	// 1#NPBN:import os
	// Edit applied: a.py +1 -0
	//  1#KMPY:import os
	// +2#KBMP:import sys
	// a.py
	// >2#PKZW:import sys
}

// An anchor identifies a line in one version of one file, in any workspace.
func ExampleNewWorkspace() {
	defer enterTempDir("a.py", "import os\n")()

	planner, _ := hashline.NewWorkspace(".", hashline.Options{})
	defer planner.Close()
	coder, _ := hashline.NewWorkspace(".", hashline.Options{})
	defer coder.Close()

	page, _ := planner.Read(ctx, "a.py", hashline.ReadOptions{})
	edit := hashline.Edit{Op: hashline.OpReplace, Anchor: page.Lines()[0].Anchor, Lines: []string{"import sys"}}
	_, err := coder.Apply(ctx, "a.py", edit)
	fmt.Println(err)
	_, err = planner.Apply(ctx, "a.py", edit)
	fmt.Println(errors.Is(err, hashline.ErrStale))
	// Output:
	// <nil>
	// true
}

// ViewOutline returns the first and last line of a definition. Their anchors are
// sufficient to move or delete the definition.
func ExampleView() {
	defer enterTempDir("a.py", "def one():\n    a = 1\n    b = 2\n    return a + b\n")()

	outline, _ := hashline.Read(ctx, "a.py", hashline.ReadOptions{View: hashline.ViewOutline})
	for _, line := range outline.Lines() {
		fmt.Println(line.Anchor.Line, line.Text)
	}
	// Output:
	// 1 def one():
	// 4     return a + b
}

// The first ApplyAll call moves a line from a.go to a new file, b.go.
// The second call undoes the batch by its ID.
func ExampleWorkspace_ApplyAll() {
	defer enterTempDir("a.go", "package a\nvar x = 1\n")()

	w, _ := hashline.NewWorkspace(".", hashline.Options{})
	defer w.Close()
	page, _ := w.Read(ctx, "a.go", hashline.ReadOptions{})
	batch, err := w.ApplyAll(ctx,
		hashline.Edit{Path: "b.go", Op: hashline.OpCreate, Lines: []string{"package a"}},
		hashline.Edit{Path: "a.go", Op: hashline.OpMove, Anchor: page.Lines()[1].Anchor, To: "b.go", After: hashline.EOF},
	)
	if err != nil {
		log.Fatal(err)
	}
	for _, file := range batch.Files {
		fmt.Printf("%s: %q\n", filepath.Base(file.Path), file.New)
	}
	undone, _ := w.ApplyAll(ctx, hashline.Edit{Op: hashline.OpUndo, ID: batch.ID})
	fmt.Printf("%v %q\n", undone.Files[0].Deleted, undone.Files[1].New)
	// Output:
	// b.go: "package a\nvar x = 1\n"
	// a.go: "package a\n"
	// true "package a\nvar x = 1\n"
}

func ExampleWorkspace_Preview() {
	defer enterTempDir("a.py", "group = subgroup\n")()

	w, _ := hashline.NewWorkspace(".", hashline.Options{})
	defer w.Close()
	preview, err := w.Preview(ctx, hashline.Edit{
		Op: hashline.OpReplace, Glob: "*.py", OldText: "group", Lines: []string{"team"}, WholeWord: true, Count: 1,
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Print(preview.Unified())
	// Output:
	// --- a/a.py
	// +++ b/a.py
	// @@ -1,1 +1,1 @@
	// -group = subgroup
	// +team = subgroup
}

// WriteFile restores the previous content of a.py. The second call returns ErrStale,
// because the file no longer contains change.New.
func ExampleWorkspace_WriteFile() {
	defer enterTempDir("a.py", "import os\n")()

	w, _ := hashline.NewWorkspace(".", hashline.Options{})
	defer w.Close()
	change, _ := w.Apply(ctx, "a.py", hashline.Edit{Op: hashline.OpAppend, Lines: []string{"os.abort()"}})
	for range 2 {
		_, err := w.WriteFile(ctx, change.Path, []byte(change.New), []byte(change.Old))
		fmt.Println(errors.Is(err, hashline.ErrStale))
	}
	// Output:
	// false
	// true
}

func ExampleApplyText() {
	anchor := hashline.Anchor{Line: 2, Hash: hashline.Hash(2, "two")}
	result, err := hashline.ApplyText("one\r\ntwo\r\n", hashline.Edit{Op: hashline.OpReplace, Anchor: anchor, Lines: []string{"2", "3"}})
	fmt.Printf("%q %v\n", result.New, err)
	// Output: "one\r\n2\r\n3\r\n" <nil>
}

// Reply.Batch lists the changed files. If the call is refused, Batch is nil and Reply.Err is the cause.
func ExampleReply() {
	defer enterTempDir("a.py", "import os\n")()

	w, _ := hashline.NewWorkspace(".", hashline.Options{ManyFiles: true})
	defer w.Close()
	for range 2 {
		reply, _ := findTool(w, "hashline_edit").Call(ctx, json.RawMessage(`{"file_path": "a.py", "edits": [{"op": "rename_file", "to_file": "b.py"}]}`))
		if reply.Batch == nil {
			fmt.Println("missing:", errors.Is(reply.Err, fs.ErrNotExist))
			continue
		}
		for _, file := range reply.Batch.Files {
			fmt.Println(filepath.Base(file.Path), file.Created, file.Deleted)
		}
	}
	// Output:
	// b.py true false
	// a.py false true
	// missing: true
}

func ExampleOptions_permissionPrompt() {
	defer enterTempDir("a.py", "import os\n")()

	askUser := func() bool { return false } // a stub for a permission prompt
	w, _ := hashline.NewWorkspace(".", hashline.Options{
		BeforeWrite: func(_ context.Context, edit *hashline.ApplyResult) error {
			fmt.Print(edit.Unified())
			if !askUser() {
				return errors.New("the user declined")
			}
			return nil
		},
	})
	defer w.Close()

	_, err := w.Apply(ctx, "a.py", hashline.Edit{Op: hashline.OpAppend, Lines: []string{"os.abort()"}})
	fmt.Println(err)
	// Output:
	// --- a/a.py
	// +++ b/a.py
	// @@ -1,1 +1,2 @@
	//  import os
	// +os.abort()
	// the user declined
}

// Options.Format runs before the write, so the file, the preview and the anchors in
// the reply all reflect the formatted text.
func ExampleOptions_formatter() {
	defer enterTempDir("a.go", "package a\n")()

	w, _ := hashline.NewWorkspace(".", hashline.Options{
		Format: func(_ context.Context, path, text string) (string, error) {
			if filepath.Ext(path) != ".go" {
				return text, nil
			}
			formatted, err := format.Source([]byte(text))
			return string(formatted), err
		},
	})
	defer w.Close()
	result, _ := w.Apply(ctx, "a.go", hashline.Edit{Op: hashline.OpAppend, Lines: []string{"var x=1"}})
	fmt.Printf("%q\n", result.New)
	// Output: "package a\n\nvar x = 1\n"
}

// editorBuffers is a file system that contains an editor's open files.
type editorBuffers struct {
	sync.Mutex
	files fstest.MapFS
}

func (b *editorBuffers) Open(name string) (fs.File, error) {
	b.Lock()
	defer b.Unlock()
	if name == "locked.py" {
		return nil, fs.ErrPermission
	}
	return b.files.Open(name)
}

func (b *editorBuffers) WriteFile(_ context.Context, name string, old, new []byte) error {
	b.Lock()
	defer b.Unlock()
	f, exists := b.files[name]
	isModified := exists && string(f.Data) != string(old)
	if exists != (old != nil) || isModified {
		return errors.New("the buffer has changed")
	}
	b.files[name] = &fstest.MapFile{Data: new}
	return nil
}

func ExampleFS() {
	editor := &editorBuffers{files: fstest.MapFS{"a.py": {Data: []byte("import os\n")}}}
	w, _ := hashline.NewWorkspace("/project", hashline.Options{FS: editor})
	defer w.Close()

	w.Apply(ctx, "/project/a.py", hashline.Edit{Op: hashline.OpReplace, OldText: "os", Lines: []string{"sys"}})
	fmt.Printf("%s", editor.files["a.py"].Data)
	// Output: import sys
}

func (b *editorBuffers) Remove(_ context.Context, name string, old []byte) error {
	b.Lock()
	defer b.Unlock()
	if f, exists := b.files[name]; !exists || string(f.Data) != string(old) {
		return errors.New("the buffer has changed")
	}
	delete(b.files, name)
	return nil
}

func ExampleRemoveFS() {
	var editor hashline.RemoveFS = &editorBuffers{files: fstest.MapFS{"a.py": {Data: []byte("import os\n")}}}
	w, _ := hashline.NewWorkspace("/project", hashline.Options{FS: editor})
	defer w.Close()

	w.ApplyAll(ctx, hashline.Edit{Path: "a.py", Op: hashline.OpRenameFile, To: "b.py"})
	fmt.Println(fs.Glob(editor, "*"))
	// Output: [b.py] <nil>
}

// Grep skips unreadable files, and lists them in GrepResult.Unreadable.
func ExampleGrepResult() {
	editor := &editorBuffers{files: fstest.MapFS{"a.py": {Data: []byte("import os\n")}, "locked.py": {}}}
	w, _ := hashline.NewWorkspace("/project", hashline.Options{FS: editor})
	defer w.Close()

	result, _ := w.Grep(ctx, "import", hashline.GrepOptions{})
	fmt.Println(result.Matches, result.Unreadable)
	// Output: 1 [locked.py]
}

// Options.Approve is called once for a call, however many files it changes.
func ExampleOptions_approve() {
	defer enterTempDir("a.py", "import os\n")()

	errDeclined := errors.New("the user declined")
	w, _ := hashline.NewWorkspace(".", hashline.Options{
		Approve: func(_ context.Context, batch *hashline.Batch) error {
			fmt.Printf("Change %d files?\n%s", len(batch.Files), batch.Unified())
			return errDeclined
		},
	})
	defer w.Close()

	_, err := w.ApplyAll(ctx,
		hashline.Edit{Path: "a.py", Op: hashline.OpAppend, Lines: []string{"import b"}},
		hashline.Edit{Path: "b.py", Op: hashline.OpCreate, Lines: []string{"os.abort()"}},
	)
	fmt.Println(err)
	// Output:
	// Change 2 files?
	// --- a/a.py
	// +++ b/a.py
	// @@ -1,1 +1,2 @@
	//  import os
	// +import b
	// --- /dev/null
	// +++ b/b.py
	// @@ -0,0 +1,1 @@
	// +os.abort()
	// the user declined
}

// Revert takes every batch since a checkpoint, including those of undo calls. It keeps the line that the
// user has added since.
func ExampleWorkspace_Revert() {
	defer enterTempDir("a.py", "import os\n")()

	w, _ := hashline.NewWorkspace(".", hashline.Options{})
	defer w.Close()
	first, _ := w.ApplyAll(ctx, hashline.Edit{Path: "a.py", Op: hashline.OpAppend, Lines: []string{"os.abort()"}})
	undo, _ := w.ApplyAll(ctx, hashline.Edit{Op: hashline.OpUndo, ID: first.ID})
	rename, _ := w.ApplyAll(ctx, hashline.Edit{Path: "a.py", Op: hashline.OpRenameFile, To: "b.py"})
	os.WriteFile("b.py", []byte("# by the user\nimport os\n"), 0o666)

	if _, err := w.Revert(ctx, first, undo, rename); err != nil {
		log.Fatal(err)
	}
	content, _ := os.ReadFile("a.py")
	fmt.Printf("%s", content)
	// Output:
	// # by the user
	// import os
}

// A Batch can be stored with a session, and reverted by a later process.
func ExampleBatch_MarshalJSON() {
	defer enterTempDir("logo.png", "\x89PNG\x00")()

	w, _ := hashline.NewWorkspace(".", hashline.Options{})
	batch, _ := w.ApplyAll(ctx, hashline.Edit{Path: "logo.png", Op: hashline.OpDeleteFile})
	stored, _ := json.Marshal([]*hashline.Batch{batch})
	w.Close()

	var history []*hashline.Batch
	if err := json.Unmarshal(stored, &history); err != nil {
		log.Fatal(err)
	}
	w, _ = hashline.NewWorkspace(".", hashline.Options{})
	defer w.Close()
	_, err := w.Revert(ctx, history...)
	content, _ := os.ReadFile("logo.png")
	fmt.Printf("%q %v\n", content, err)
	// Output: "\x89PNG\x00" <nil>
}

// A Reply has the typed result of its tool, so a host need not parse Reply.Text.
func ExampleReply_results() {
	defer enterTempDir("a.py", "import os\nimport sys\n")()

	w, _ := hashline.NewWorkspace(".", hashline.Options{})
	defer w.Close()
	reply, _ := findTool(w, "hashline_read").Call(ctx, json.RawMessage(`{"file_path": "a.py"}`))
	fmt.Println("read", reply.Read.Total, "lines of", filepath.Base(reply.Read.Path))
	reply, _ = findTool(w, "hashline_grep").Call(ctx, json.RawMessage(`{"pattern": "sys"}`))
	fmt.Println("found", reply.Grep.Matches, "match in", reply.Grep.Files[0].Path)
	// Output:
	// read 2 lines of a.py
	// found 1 match in a.py
}

// ApplyResult.ID identifies the call for OpUndo.
func ExampleApplyResult() {
	defer enterTempDir("a.py", "import os\n")()

	w, _ := hashline.NewWorkspace(".", hashline.Options{})
	defer w.Close()
	result, _ := w.Apply(ctx, "a.py", hashline.Edit{Op: hashline.OpAppend, Lines: []string{"os.abort()"}})
	undone, _ := w.Apply(ctx, "a.py", hashline.Edit{Op: hashline.OpUndo, ID: result.ID})
	fmt.Print(undone.New)
	// Output: import os
}
