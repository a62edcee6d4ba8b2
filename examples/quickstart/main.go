// Quickstart demonstrates, in a temp directory, a read, an edit after an external
// change, a refusal, and an edit of two files with its undo.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/hashline-go/hashline"
)

const source = `def hello():
    return "world"
`

func main() {
	dir := must(os.MkdirTemp("", "hashline"))
	defer os.RemoveAll(dir)
	writeFile := func(name, text string) { must(0, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o666)) }
	writeFile("hello.py", source)
	writeFile("main.py", "hello()\n")

	ctx := context.Background()
	w := must(hashline.NewWorkspace(dir, hashline.Options{}))
	defer w.Close()

	page := must(w.Read(ctx, "hello.py", hashline.ReadOptions{}))
	fmt.Printf("== Read\n%s\n", page)

	writeFile("hello.py", "import os\n"+source)
	edit := hashline.Edit{Op: hashline.OpReplace, Anchor: page.Lines()[1].Anchor, Lines: []string{`    return "there"`}}
	fmt.Printf("== Another program adds an import. Replace %s\n%s\n", edit.Anchor, must(w.Apply(ctx, "hello.py", edit)))

	_, refusal := w.Apply(ctx, "hello.py", edit)
	fmt.Printf("== Replace %s again\n%v\n", edit.Anchor, refusal)

	batch := must(w.ApplyAll(ctx, hashline.Edit{Op: hashline.OpReplace, Glob: "*.py", OldText: "hello", Lines: []string{"greet"}, Count: 2}))
	fmt.Printf("== Rename hello in *.py\n%s\n", batch)

	fmt.Printf("== Undo %s\n%s\n", batch.ID, must(w.ApplyAll(ctx, hashline.Edit{Op: hashline.OpUndo, ID: batch.ID})))
}

func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}
