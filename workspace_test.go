package hashline

import (
	"io/fs"
	"testing"
)

func TestDeny(t *testing.T) {
	s := newTestWorkspace(t, Options{Deny: []string{"*.pem", "!public.pem", "/private/"}})
	for _, name := range []string{"a/key.pem", "public.pem", "private/f", "a/private/f"} {
		s.writeFile(name, "text\n")
	}
	for _, name := range []string{"a/key.pem", "private/f", "a/../private/f", s.path("private/new")} {
		_, err := s.Read(t.Context(), name, ReadOptions{})
		assertErrorIs(t, err, fs.ErrPermission)
		assertErrorIs(t, s.tryApply(name, createEdit()), fs.ErrPermission)
		_, err = s.Grep(t.Context(), "text", GrepOptions{Path: name})
		assertErrorIs(t, err, fs.ErrPermission)
	}
	assertEqual(t, s.grepPaths("text", GrepOptions{NoIgnore: true}), []string{"a/private/f", "public.pem"})
	assertEqual(t, s.grepPaths("text", GrepOptions{Path: "private"}), nil)
	_, err := NewWorkspace(s.root, Options{Deny: []string{"[oops"}})
	assertErrorIs(t, err, ErrInvalid)
}

func TestExtraDirectoriesAndGit(t *testing.T) {
	extraDirectory := newTestWorkspace(t, Options{})
	s := newTestWorkspace(t, Options{Folders: []string{extraDirectory.root}})
	path := extraDirectory.writeFile("f", "text\n")
	s.mustApply(path, replaceEdit(s.readAnchors(path)[1], "new"))
	assertEqual(t, s.grepPaths("new", GrepOptions{Path: extraDirectory.root}), []string{extraDirectory.root + "/f"})

	s.writeFile(".git/config", "")
	s.writeFile(".git/HEAD", "")
	s.readAnchors(".git/HEAD")
	for _, name := range []string{".git/config", ".git/hooks/pre-commit", "sub/.GIT/x", "sub/.git"} {
		assertErrorIs(t, s.tryApply(name, createEdit()), fs.ErrPermission)
	}
	s.reopen(Options{Unconfined: true}).mustApply(".git/config", appendEdit("x"))

	t.Setenv("HOME", extraDirectory.root)
	t.Setenv("USERPROFILE", extraDirectory.root)
	s.writeFile("~/f", "text\n")
	assertEqual(t, s.mustApply("~/f", appendEdit("x")).Path, path)
	assertEqual(t, s.grepPaths("text", GrepOptions{}), []string{"./~/f"})

	for _, root := range []string{"", path, s.path("missing")} {
		_, err := NewWorkspace(root, Options{})
		if err == nil {
			t.Errorf("NewWorkspace(%q) succeeded, expected an error", root)
		}
	}
}

func TestReadFile(t *testing.T) {
	const image = "\x89PNG\r\n\x1a\n\x00\x00\x00\rIHDR\xff"
	s := newTestWorkspace(t, Options{Deny: []string{"private"}})
	for _, name := range []string{"d/logo.png", "private", ".env"} {
		s.writeFile(name, image)
	}
	s.writeFile("empty", "")
	for _, s := range []*testWorkspace{s, s.reopen(Options{Deny: s.opts.Deny, FS: newDirFS(s.root)})} {
		assertEqual(t, must(s.ReadFile(t.Context(), "d/logo.png")), []byte(image))
		assertEqual(t, must(s.ReadFile(t.Context(), "empty")), []byte{}) // as WriteFile's old argument, nil would mean no file
		for path, expected := range map[string]error{"private": errDenied, ".env": errSecret, "../f": ErrOutside, "d": ErrInvalid, "": ErrInvalid, "missing": fs.ErrNotExist} {
			assertErrorIs(t, discardValue(s.ReadFile(t.Context(), path)), expected)
		}
		assertContains(t, discardValue(s.ReadFile(t.Context(), "d/logo.jpg")).Error(), "d/logo.png")
	}
}
