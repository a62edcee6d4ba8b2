package hashline_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"os"
	"path/filepath"

	"github.com/hashline-go/hashline"
)

// A host can let its user grant single paths outside the workspace.
func ExampleOptions_allowOutside() {
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	root := filepath.Join(dir, "project")
	if err := errors.Join(os.Mkdir(root, 0o777), os.WriteFile(filepath.Join(dir, "notes.txt"), []byte("hello\n"), 0o666)); err != nil {
		log.Fatal(err)
	}

	w, err := hashline.NewWorkspace(root, hashline.Options{
		AllowOutside: func(_ context.Context, path string, write bool) error {
			fmt.Printf("prompt: %s, write: %t\n", filepath.Base(path), write)
			if write {
				return errors.New("the user allows only reading")
			}
			return nil
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer w.Close()

	ctx := context.Background()
	page, err := w.Read(ctx, "../notes.txt", hashline.ReadOptions{})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(page.Lines()[0].Text)
	_, err = w.Apply(ctx, "../notes.txt", hashline.Edit{Op: hashline.OpDelete, Anchor: page.Lines()[0].Anchor})
	fmt.Println(err)
	// Output:
	// prompt: notes.txt, write: false
	// hello
	// prompt: notes.txt, write: true
	// Nothing was written: ../notes.txt: the path is outside the workspace, and access was refused: the user allows only reading
}

// A host can send a model an image, under the same guards as the read tool.
func ExampleWorkspace_ReadFile() {
	root, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(root)
	if err := os.WriteFile(filepath.Join(root, "logo.png"), []byte("\x89PNG\r\n\x1a\n\x00\x00\x00\rIHDR"), 0o666); err != nil {
		log.Fatal(err)
	}
	w, err := hashline.NewWorkspace(root, hashline.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer w.Close()

	content, err := w.ReadFile(context.Background(), "logo.png")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(http.DetectContentType(content), len(content))
	_, err = w.ReadFile(context.Background(), "../logo.png")
	fmt.Println(errors.Is(err, hashline.ErrOutside))
	// Output:
	// image/png 16
	// true
}
