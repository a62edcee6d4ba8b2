package hashline

import (
	"context"
	"crypto/ed25519"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
)

// createSymlink creates a symbolic link, or skips the test if that is not permitted.
func (s *testWorkspace) createSymlink(name, target string) {
	if err := os.Symlink(target, s.path(name)); err != nil || !pathExists(s.path(name)) {
		s.t.Skip("no symbolic links: ", err)
	}
}

func TestSecrets(t *testing.T) {
	s := newTestWorkspace(t, Options{ManyFiles: true})
	secrets := strings.Fields(".env api/.env.local .envrc .ssh/config deploy/id_ed25519 .git-credentials .pypirc .git/config bare/config")
	for _, name := range append(secrets, "bare/HEAD", "bare/objects/x", "bare/refs/x") {
		s.writeFile(name, "token=hunter2\n")
	}
	s.writeFile("f", "token=public\n")
	permissive := s.reopen(Options{AllowSecrets: true})
	for _, name := range secrets {
		a := permissive.readAnchors(name)[1]
		for _, err := range []error{
			discardValue(s.Read(t.Context(), name, ReadOptions{})),
			discardValue(s.Grep(t.Context(), "token", GrepOptions{Path: name})),
			s.tryApply(name, appendEdit("x")),
			s.tryApplyAll(inFile(name, toFile("f", Edit{Op: OpCopy, Anchor: a, After: EOF}))),
			s.tryApplyAll(inFile(name, toFile("g", Edit{Op: OpRenameFile}))),
		} {
			assertErrorIs(t, err, fs.ErrPermission)
		}
		s.reopen(Options{Unconfined: true}).readAnchors(name)
	}
	assertContains(t, s.callTool("read", `{"path":".env"}`).Text, "Options.AllowSecrets")
	assertEqual(t, s.grepPaths("token", GrepOptions{NoIgnore: true}), []string{"f"})
	assertEqual(t, permissive.grepPaths("token", GrepOptions{}), []string{"f"})
	assertEqual(t, len(permissive.grepPaths("token", GrepOptions{NoIgnore: true})), len(secrets)-1)
	assertErrorIs(t, s.tryApplyAll(Edit{Op: OpReplace, Glob: ".env", OldText: "token"}), ErrNoMatch)

	s.mustApplyAll(inFile("new/.env", createEdit("A=")), inFile("new/.env", appendEdit("B=")))
	assertErrorIs(t, s.tryApply(".ssh/authorized_keys", createEdit("x")), fs.ErrPermission)
}

func TestSecretsThroughLinks(t *testing.T) {
	s := newTestWorkspace(t, Options{})
	s.writeFile(".env", "token=hunter2\n")
	s.writeFile(".ssh/config", "token=hunter2\n")
	s.createSymlink("settings", ".env")
	s.createSymlink("keys", ".ssh")
	for _, name := range []string{"settings", "keys/config"} {
		assertErrorIs(t, discardValue(s.Read(t.Context(), name, ReadOptions{})), fs.ErrPermission)
	}
	assertErrorIs(t, discardValue(s.Grep(t.Context(), "token", GrepOptions{Path: "keys"})), fs.ErrPermission)
}

func TestDenyPatternForms(t *testing.T) {
	s := newTestWorkspace(t, Options{})
	t.Setenv("HOME", s.root)
	t.Setenv("USERPROFILE", s.root)
	s.writeFile("private/key.pem", "text\n")
	for _, pattern := range []string{"./private", s.path("private"), "~/private/", "*.{pem,key}", "PRIVATE"} {
		s := s.reopen(Options{Deny: []string{pattern}})
		assertErrorIs(t, discardValue(s.Read(t.Context(), "private/key.pem", ReadOptions{})), fs.ErrPermission)
		if runtime.GOOS != "windows" { // Windows refuses this name as illegal
			assertErrorIs(t, s.tryApply("private./new.pem.", createEdit("x")), fs.ErrPermission)
		}
		assertEqual(t, s.grepPaths("text", GrepOptions{}), nil)
		for _, args := range []string{`{"path":"private"}`, `{"path":"key.pem"}`, `{"path":"private/key.txt"}`} {
			if reply := s.callTool("read", "%s", args).Text; strings.Contains(reply, "private/key.pem") {
				t.Errorf("pattern %q: read %s discloses the path: %s", pattern, args, reply)
			}
		}
		if reply := s.callTool("read", `{"path":"private"}`).Text; strings.Contains(reply, "key.pem") {
			t.Errorf("pattern %q: the listing discloses the name: %s", pattern, reply)
		}
	}
	for _, pattern := range []string{"../x", filepath.Join(t.TempDir(), "x")} {
		assertErrorIs(t, discardValue(NewWorkspace(s.root, Options{Deny: []string{pattern}})), ErrInvalid)
	}
}

func TestGitDirectoryUnderAnyName(t *testing.T) {
	s := newTestWorkspace(t, Options{})
	for _, name := range []string{".bare/HEAD", ".bare/objects/x", ".bare/refs/x", ".git/HEAD"} {
		s.writeFile(name, "text\n")
	}
	assertErrorIs(t, s.tryApply(".bare/hooks/pre-commit", createEdit("x")), fs.ErrPermission)
	assertErrorIs(t, s.tryApply(".bare/HEAD", appendEdit("x")), fs.ErrPermission)
	assertEqual(t, s.grepPaths("text", GrepOptions{NoIgnore: true}), nil)
	for _, path := range []string{".git", ".git/HEAD", ".bare", ".bare/refs"} {
		assertErrorIs(t, discardValue(s.Grep(t.Context(), "text", GrepOptions{Path: path})), fs.ErrPermission)
	}
	assertErrorIs(t, discardValue(Grep(t.Context(), "text", GrepOptions{Path: s.path(".git")})), fs.ErrPermission)
}

// Suggestions search the root. If the root is missing, that must not recurse.
func TestSuggestionsWithMissingRoot(t *testing.T) {
	root := t.TempDir()
	w := must(NewWorkspace(root, Options{Unconfined: true}))
	defer w.Close()
	if err := os.Remove(root); err != nil {
		t.Fatal(err)
	}
	if _, err := w.Read(t.Context(), "a.go", ReadOptions{}); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("Read returned %v, expected fs.ErrNotExist", err)
	}
}

// assertWriteDenied asserts that every op refuses to change the existing file name.
func (s *testWorkspace) assertWriteDenied(name string) {
	s.t.Helper()
	s.writeFile("other", "other\n")
	anchor, before := s.readAnchors(name)[1], s.readFile(name)
	for _, err := range []error{
		s.tryApply(name, appendEdit("x")),
		s.tryApplyAll(inFile(name, Edit{Op: OpDeleteFile, Anchor: anchor})),
		s.tryApplyAll(inFile(name, toFile("renamed", Edit{Op: OpRenameFile}))),
		s.tryApplyAll(inFile(name, toFile("other", moveEdit(anchor, anchor, EOF)))),
		s.tryApplyAll(inFile("other", toFile(name, Edit{Op: OpCopy, Anchor: s.readAnchors("other")[1], After: EOF}))),
		discardValue(s.WriteFile(s.t.Context(), name, []byte(before), nil)),
	} {
		assertErrorIs(s.t, err, fs.ErrPermission)
		assertContains(s.t, err.Error(), "Options.DenyWrite")
	}
	assertEqual(s.t, s.readFile(name), before)
}

func TestDenyWrite(t *testing.T) {
	s := newTestWorkspace(t, Options{DenyWrite: []string{".mcp.json", ".claude/settings*.json"}})
	s.writeFile(".mcp.json", "text\n")
	s.assertWriteDenied(".mcp.json")
	assertErrorIs(t, s.tryApply(".Claude/settings.local.json", createEdit("x")), errWriteDenied)
	assertErrorIs(t, s.tryApplyAll(inFile("other", toFile("a/.mcp.json", Edit{Op: OpRenameFile}))), errWriteDenied)
	assertErrorIs(t, s.tryApplyAll(Edit{Op: OpReplace, Glob: "**", OldText: "text", Lines: []string{"x"}}), errWriteDenied)
	assertEqual(t, s.grepPaths("text", GrepOptions{}), []string{".mcp.json"})
	s.mustApplyAll(inFile(".mcp.json", toFile("other", Edit{Op: OpCopy, Anchor: s.readAnchors(".mcp.json")[1], After: EOF})))
	s.mustApply(".claude/commands/a.md", createEdit("x"))
	assertErrorIs(t, discardValue(NewWorkspace(s.root, Options{DenyWrite: []string{"[oops"}})), ErrInvalid)
}

func TestDenyWriteThroughLinks(t *testing.T) {
	s := newTestWorkspace(t, Options{DenyWrite: []string{".mcp.json", "OpenCode.json", ".geminiignore", "**/.claude/settings*.json", "hooks/"}})
	for _, name := range strings.Fields("a/.mcp.json shared/mcp.json shared/claude/settings.json shared/hook a/local.json hooks/x ignore") {
		s.writeFile(name, "text\n")
	}
	s.createSymlink("alias", "a/.mcp.json")
	s.createSymlink("chain", "shared/mcp.json")
	s.createSymlink(".mcp.json", "chain")
	s.createSymlink(".claude", "shared/claude")
	s.createSymlink("hooks/start", "../shared/hook")
	s.createSymlink("hooks/hooks", ".")
	s.createSymlink("a/opencode.json", "local.json")
	mustSucceed(os.Symlink("missing/new.json", s.path("OpenCode.json")))
	mustSucceed(os.Link(s.path("ignore"), s.path(".geminiignore")))
	for _, s := range []*testWorkspace{s, s.reopen(Options{DenyWrite: s.opts.DenyWrite, FS: newDirFS(s.root)})} {
		for _, name := range strings.Fields("alias .mcp.json shared/mcp.json .claude/settings.json shared/claude/settings.json shared/hook a/local.json ignore") {
			s.assertWriteDenied(name)
		}
		for _, name := range []string{"missing/new.json", "shared/claude/settings.local.json"} {
			assertErrorIs(t, s.tryApply(name, createEdit("x")), errWriteDenied)
		}
		assertErrorIs(t, discardValue(s.Preview(t.Context(), inFile("shared/claude/notes.md", createEdit("x")), inFile("other", appendEdit("x")))), nil)
	}
}

func TestDenyWriteThroughLinkCreatedDuringHook(t *testing.T) {
	s := newTestWorkspace(t, Options{})
	s.writeFile("f", "text\n")
	s = s.reopen(Options{DenyWrite: []string{".mcp.json"}, Approve: func(context.Context, *Batch) error {
		s.createSymlink(".mcp.json", "f")
		return nil
	}})
	assertErrorIs(t, s.tryApply("f", appendEdit("x")), errWriteDenied)
}

func TestDenyWriteAppliesToUndo(t *testing.T) {
	s := newTestWorkspace(t, Options{DenyWrite: []string{".mcp.json"}})
	batch := s.mustApplyAll(inFile("f", createEdit("x")))
	s.createSymlink(".mcp.json", "f")
	assertErrorIs(t, s.tryApplyAll(undoEdit(batch)), errWriteDenied)
}

func TestSecretNames(t *testing.T) {
	for name := range strings.SplitSeq(`.env|a/.ENV.local|.env/lib/a.py|.env.example/f|.ssh/known_hosts|.envrc|.pypirc|.git-credentials|.npmrc. |.env::$DATA|`+
		`d/id_rsa|id_ed25519_sk|ID_ECDSA-work|id_dsa.bak|id_rsa:a.pub|.ſsh/f|.ßh/f|.git/config|a/.git./config.worktree|.git/modules/a/b/config|`+
		`.env~|.env-prod|.env_local|a/Prod.env|.envrc.local|.kube/config|a/.Docker./config.json|.pgpass|.hg/hgrc|resample.env|sample-app.env|`+
		`.envrc~|prod.env~|prod.env.bak|prod.env.local|prod.env.local.BAK-2024|.pgpass~|#.netrc#|.npmrc.1|.npmrc (2)|.ssh.old/a|.kube/config.orig|id_rsa_example.com`, "|") {
		if !hasSecretElement("", name) {
			t.Errorf("hasSecretElement(%q) = false, expected true", name)
		}
	}
	for name := range strings.FieldsSeq(`. .env.example .environment id_rsa.pub id_rsa-cert.pub id_dsalgo config .git .git/HEAD .git/refs/heads/config
		.env-sample .env_template example.env prod.sample.env prod.env.example .envrc.dist .env-py3/a.py env.go kube/config .kube/cache .docker/Dockerfile
		.env.tpl .env.tmpl .env.sample-prod .env.example_local .env.example~ .env.d.ts src/id_rsa_test.go app.env.ts app.env.test.ts .env3/a.py .aws-sam/a`) {
		if hasSecretElement("", name) {
			t.Errorf("hasSecretElement(%q) = true, expected false", name)
		}
	}
}

func TestPrivateKeysByContent(t *testing.T) {
	const certificate, key = "-----BEGIN CERTIFICATE-----\ntoken\n", "-----BEGIN EC " + "PRIVATE KEY-----\ntoken\n"
	_, privateKey, _ := ed25519.GenerateKey(nil)
	s := newTestWorkspace(t, Options{})
	s.writeFile("ca.pem", certificate)
	s.writeFile("directory.key/public.key", certificate)
	s.writeFile("public-der.key", string(must(x509.MarshalPKIXPublicKey(privateKey.Public()))))
	secrets := map[string]string{
		"a.pem": key, "B.KEY": key, "bundle.pem": strings.Repeat(certificate, 10_000) + key, "utf16.pem": bomUTF16LE + toUTF16(key),
		"a.pem~": key, "a.pem.old": key, "a.key.bak": key, "der.key": string(must(x509.MarshalPKCS8PrivateKey(privateKey))),
	}
	for name, content := range secrets {
		s.writeFile(name, content)
	}
	s.createSymlink("link", "a.pem")
	secrets["link"] = key
	for _, s := range []*testWorkspace{s, s.reopen(Options{FS: newDirFS(s.root)})} {
		for name, content := range secrets {
			for _, err := range []error{
				discardValue(s.Read(t.Context(), name, ReadOptions{})),
				discardValue(s.ReadFile(t.Context(), name)),
				discardValue(s.Grep(t.Context(), "token", GrepOptions{Path: name})),
				s.tryApply(name, substringEdit(Anchor{}, "PRIVATE", "PUBLIC")),
				s.tryApplyAll(inFile(name, toFile("ca.pem", Edit{Op: OpCopy, Anchor: s.readAnchors("ca.pem")[1], After: EOF}))),
				s.tryApplyAll(inFile(name, toFile("renamed", Edit{Op: OpRenameFile}))),
			} {
				assertErrorIs(t, err, errSecret)
			}
			assertEqual(t, string(must(s.reopen(Options{AllowSecrets: true}).ReadFile(t.Context(), name))), content)
		}
		assertEqual(t, s.grepPaths("token", GrepOptions{NoIgnore: true, Glob: "!public-der.key"}), []string{"ca.pem", "directory.key/public.key"})
		assertErrorIs(t, discardValue(s.ReadFile(t.Context(), "public-der.key")), nil)
		assertErrorIs(t, discardValue(s.Read(t.Context(), "directory.key", ReadOptions{ListFolder: true})), nil)
	}
	s.mustApplyAll(undoEdit(s.mustApplyAll(inFile("new.pem", createEdit(key)))))
}

func TestPrivateKeyAfterBinaryData(t *testing.T) {
	s := newTestWorkspace(t, Options{})
	s.writeFile("a.pem", strings.Repeat("\x00\x02", 200_000)+"-----BEGIN "+"PRIVATE KEY-----\n")
	assertErrorIs(t, discardValue(s.ReadFile(t.Context(), "a.pem")), errSecret)
	assertEqual(t, s.grepPaths("BEGIN", GrepOptions{NoIgnore: true}), nil)
}

func TestSecretWhoseParentIsTheRoot(t *testing.T) {
	s := newTestWorkspace(t, Options{})
	s.writeFile(".kube/config~", "token\n")
	w := must(NewWorkspace(s.path(".kube"), Options{}))
	defer w.Close()
	assertErrorIs(t, discardValue(w.ReadFile(t.Context(), "config~")), errSecret)
}

func TestGlobInHomeDirectory(t *testing.T) {
	s := newTestWorkspace(t, Options{})
	t.Setenv("HOME", s.path("home"))
	t.Setenv("USERPROFILE", s.path("home"))
	s.writeFile("home/a.go", "text\n")
	s.writeFile("home/a.py", "text\n")
	paths := s.grepPaths("text", GrepOptions{Path: "~/*.go"})
	assertEqual(t, len(paths), 1)
	assertEqual(t, s.mustApply(paths[0], appendEdit("x")).Path, s.path("home/a.go"))
}

func TestEverySearchSkipsSecrets(t *testing.T) {
	s := newTestWorkspace(t, Options{})
	for name := range strings.FieldsSeq("id_rsa .envrc prod.env .kube/config .pgpass a.key") {
		s.writeFile(name, "-----BEGIN "+"PRIVATE KEY-----\n")
	}
	for _, path := range []string{s.root, s.path(".kube")} {
		assertEqual(t, s.grepPaths("BEGIN", GrepOptions{Path: path}), nil)
		assertEqual(t, must(Grep(t.Context(), "BEGIN", GrepOptions{Path: path})).Matches, 0)
	}
	assertEqual(t, must(Grep(t.Context(), "BEGIN", GrepOptions{Path: s.root, NoIgnore: true})).Matches, 6)
	s.mustApply("new.env", createEdit("A="))
	assertErrorIs(t, s.tryApply(".envrc.new", createEdit("x")), errSecret)
	assertErrorIs(t, s.tryApply(".env.example/.env", createEdit("x")), errSecret)
}

func TestRepositoryStores(t *testing.T) {
	s := newTestWorkspace(t, Options{})
	for _, store := range []string{".hg", "a/.svn", ".JJ"} {
		s.writeFile(store+"/f", "text\n")
		s.readAnchors(store + "/f")
		assertErrorIs(t, s.tryApply(store+"/f", appendEdit("x")), errRepositoryWrite)
		assertErrorIs(t, s.tryApply(store+"/new", createEdit("x")), errRepositoryWrite)
		assertErrorIs(t, discardValue(s.Grep(t.Context(), "text", GrepOptions{Path: store})), errRepositorySearch)
	}
	s.writeFile(".hgignore", "text\n")
	assertEqual(t, s.grepPaths("text", GrepOptions{NoIgnore: true}), []string{".hgignore"})
}

// A normalizingFS opens the NFD spelling of "é" as the NFC spelling, as APFS does.
type normalizingFS struct{ dirFS }

func composeAccents(name string) string { return strings.ReplaceAll(name, "e\u0301", "é") }

func (f normalizingFS) Open(name string) (fs.File, error) { return f.dirFS.Open(composeAccents(name)) }

func (f normalizingFS) Lstat(name string) (fs.FileInfo, error) {
	return f.dirFS.Lstat(composeAccents(name))
}

// A normalizingMapFS is a normalizingFS whose files have no identity.
type normalizingMapFS struct{ *memFS }

func (f normalizingMapFS) Open(name string) (fs.File, error) {
	return f.memFS.Open(composeAccents(name))
}

func TestOtherUnicodeSpellingWithoutFileIdentity(t *testing.T) {
	s := newTestWorkspace(t, Options{FS: normalizingMapFS{newMemFS(map[string]string{"clé": "text\n"})}, Deny: []string{"clé"}})
	assertErrorIs(t, discardValue(s.Read(t.Context(), "cle\u0301", ReadOptions{})), ErrInvalid)
}

func TestOtherUnicodeSpellings(t *testing.T) {
	s := newTestWorkspace(t, Options{})
	for _, name := range []string{"privé/f", "café/clé", "café/menu", "café/figé"} {
		s.writeFile(name, "text\n")
	}
	if listed := must(must(os.ReadDir(s.root))[0].Info()); !os.SameFile(listed, must(os.Lstat(s.path(listed.Name())))) {
		t.Skip("directory entries have no file identity")
	}
	s = s.reopen(Options{FS: normalizingFS{newDirFS(s.root)}, Deny: []string{"privé", "café/clé"}, DenyWrite: []string{"figé"}})
	for _, name := range []string{"prive\u0301/f", "prive\u0301/new", "cafe\u0301/cle\u0301"} {
		assertErrorIs(t, discardValue(s.Read(t.Context(), name, ReadOptions{})), errDenied)
		assertErrorIs(t, s.tryApply(name, createEdit("x")), errDenied)
	}
	s.assertWriteDenied("café/figé")
	assertErrorIs(t, s.tryApply("café/fige\u0301", appendEdit("x")), errWriteDenied)
	assertEqual(t, s.grepPaths("text", GrepOptions{Path: "cafe\u0301"}), []string{"cafe\u0301/figé", "cafe\u0301/menu"})
	assertEqual(t, s.mustApply("cafe\u0301/menu", appendEdit("x")).Path, s.path("café/menu"))

	mustSucceed(os.Link(s.path("café/clé"), s.path("café/link")))
	assertErrorIs(t, discardValue(s.Read(t.Context(), "café/cle\u0301", ReadOptions{})), ErrInvalid)
}

// A grantRecorder implements Options.AllowOutside. It records each request as "read NAME" or
// "write NAME", where NAME is relative to outside.root.
type grantRecorder struct {
	outside  *testWorkspace
	requests []string
	err      error
}

func newGrantingWorkspace(t *testing.T, opts Options) (*testWorkspace, *grantRecorder) {
	r := &grantRecorder{outside: newTestWorkspace(t, Options{})}
	t.Setenv("HOME", r.outside.root)
	t.Setenv("USERPROFILE", r.outside.root)
	opts.AllowOutside = func(_ context.Context, path string, write bool) error {
		name, _ := relativePath(r.outside.root, path)
		r.requests = append(r.requests, map[bool]string{false: "read ", true: "write "}[write]+name)
		return r.err
	}
	return newTestWorkspace(t, opts), r
}

// assertRequests asserts that the requests since its last call are expected.
func (r *grantRecorder) assertRequests(expected ...string) {
	r.outside.t.Helper()
	assertEqual(r.outside.t, r.requests, expected)
	r.requests = nil
}

func TestAllowOutside(t *testing.T) {
	s, r := newGrantingWorkspace(t, Options{
		Format:      func(_ context.Context, _, text string) (string, error) { return text, nil },
		BeforeWrite: func(context.Context, *ApplyResult) error { return nil },
	})
	path := r.outside.writeFile("d/f", "text\n")
	s.writeFile("inside", "")
	s.createSymlink("link", path)

	anchor := s.readAnchors("link")[1]
	assertEqual(t, string(must(s.ReadFile(t.Context(), path))), "text\n")
	assertEqual(t, s.grepPaths("text", GrepOptions{Path: "~/d"}), []string{"~/d/f"})
	assertEqual(t, s.grepPaths("text", GrepOptions{}), nil)
	s.mustApplyAll(inFile(path, toFile("inside", Edit{Op: OpCopy, Anchor: anchor, After: EOF})))
	r.assertRequests("read d/f", "read d/f", "read d", "read d/f")

	batch := s.mustApplyAll(inFile(path, replaceEdit(anchor, "new")), inFile("link", appendEdit("x")))
	assertEqual(t, r.outside.readFile("d/f"), "new\nx\n")
	s.mustApply(path, undoEdit(batch))
	must(s.WriteFile(t.Context(), path, []byte("text\n"), []byte("host\n")))
	r.assertRequests("write d/f", "write d/f", "write d/f")

	before := r.outside.readTree()
	batch = s.mustApplyAll(inFile("~/new/g", createEdit("x")), inFile(path, toFile("moved", Edit{Op: OpRenameFile})))
	assertEqual(t, s.readFile("moved")+r.outside.readFile("new/g"), "host\nx\n")
	r.assertRequests("write new/g", "write d/f")
	s.mustApplyAll(undoEdit(batch))
	assertEqual(t, r.outside.readTree(), before)
	assertEqual(t, slices.Sorted(slices.Values(r.requests)), []string{"write d/f", "write new/g"})

	batch = s.mustApplyAll(inFile(path, appendEdit("x")))
	r.requests = nil
	must(s.Revert(t.Context(), batch))
	assertEqual(t, r.outside.readTree(), before)
	r.assertRequests("write d/f")

	assertErrorIs(t, discardValue(NewWorkspace(".", Options{FS: newMemFS(nil), AllowOutside: s.opts.AllowOutside})), ErrInvalid)
}

func TestAllowOutsideRefusal(t *testing.T) {
	s, r := newGrantingWorkspace(t, Options{ManyFiles: true})
	path := r.outside.writeFile("f", "text\n")
	s.writeFile("inside", "")
	batch := s.mustApplyAll(inFile(path, appendEdit("x")))
	r.err = errors.New("the user declined")
	for _, err := range []error{
		discardValue(s.Read(t.Context(), path, ReadOptions{})),
		discardValue(s.ReadFile(t.Context(), "~/missing")),
		discardValue(s.Grep(t.Context(), "text", GrepOptions{Path: r.outside.path("*")})),
		discardValue(s.WriteFile(t.Context(), "~/new", nil, nil)),
		s.tryApplyAll(inFile("inside", toFile("~/new", Edit{Op: OpRenameFile}))),
		s.tryApplyAll(undoEdit(batch)),
	} {
		assertErrorIs(t, err, r.err)
		assertErrorIs(t, err, ErrOutside)
	}
	reply := s.callTool("edit", `{"file_path":"~/f","edits":[{"op":"append","new_text":"y"}]}`)
	assertEqual(t, reply.Refused, true)
	assertContains(t, reply.Text, "the user declined")
	assertEqual(t, r.outside.readTree(), map[string]string{".": "/", "f": "text\nx\n"})
}

func TestAllowOutsideKeepsGuards(t *testing.T) {
	s, r := newGrantingWorkspace(t, Options{})
	for _, name := range []string{"private/f", "absolute", "a.log", ".ssh/config", ".mcp.json", ".git/HEAD", "main.go"} {
		r.outside.writeFile(name, "text\n")
	}
	s = s.reopen(Options{AllowOutside: s.opts.AllowOutside, Deny: []string{"~/private/", r.outside.path("absolute"), "*.log"}, DenyWrite: []string{".mcp.json"}})
	for _, name := range []string{"private/f", "absolute", "a.log", ".ssh/config"} {
		assertErrorIs(t, discardValue(s.ReadFile(t.Context(), "~/"+name)), fs.ErrPermission)
	}
	assertErrorIs(t, s.tryApply("~/.mcp.json", appendEdit("x")), errWriteDenied)
	assertErrorIs(t, s.tryApply("~/.git/HEAD", appendEdit("x")), errRepositoryWrite)
	assertErrorIs(t, s.tryApply("'~/new'", createEdit("x")), ErrInvalid)
	r.assertRequests()

	assertEqual(t, s.grepPaths("text", GrepOptions{Path: "~/", NoIgnore: true}), []string{"~/.mcp.json", "~/main.go"})
	assertOmits(t, s.callTool("read", `{"path":"~/main.py"}`).Text, "main.go")
	r.assertRequests("read .", "read main.py")
}

// The hook may wait for a user, and the path may lead elsewhere afterwards.
func TestGrantDoesNotFollowNewLink(t *testing.T) {
	outside := newTestWorkspace(t, Options{})
	outside.writeFile("other/f", "other\n")
	path, refusal := outside.writeFile("d/f", "text\n"), errors.New("refused")
	s := newTestWorkspace(t, Options{AllowOutside: func(_ context.Context, requested string, _ bool) error {
		if requested != path {
			return refusal
		}
		mustSucceed(os.RemoveAll(outside.path("d")))
		outside.createSymlink("d", "other")
		return nil
	}})
	assertErrorIs(t, discardValue(s.ReadFile(t.Context(), path)), refusal)
}

// BenchmarkDenyWrite compares a preview with and without Options.DenyWrite, in a directory of 200 files.
func BenchmarkDenyWrite(b *testing.B) {
	s := newTestWorkspace(b, Options{})
	for i := range 200 {
		s.writeFile(fmt.Sprintf("src/f%d.go", i), "package p\n")
	}
	s.writeFile(".claude/settings.json", "{}\n")
	for _, patterns := range [][]string{nil, {".mcp.json", "**/.claude/settings*.json", "opencode.json"}} {
		b.Run(fmt.Sprint("patterns=", len(patterns)), func(b *testing.B) {
			w := s.reopen(Options{DenyWrite: patterns})
			for b.Loop() {
				must(w.Preview(b.Context(), inFile("src/f1.go", appendEdit("x"))))
			}
		})
	}
}

func BenchmarkIsSecretEntry(b *testing.B) {
	names := strings.Fields("main.go README.md index.test.tsx .gitignore Makefile package-lock.json zerrors_linux_amd64.go internal")
	for i := 0; b.Loop(); i++ {
		defaultWorkspace.isSecretEntry(nil, "/project/src", dirEntry{name: names[i%len(names)]}, false)
	}
}

func TestMayBeSecretHasNoFalseNegative(t *testing.T) {
	stems := slices.AppendSeq([]string{".env", "a.env", "id_rsa", "id_ed25519", "a.pem", "a.key", "a.\u212Aey", "con\uFB01g", "config.worktree"}, maps.Keys(secretParents))
	for _, stem := range slices.Concat(stems, secretNames) {
		for _, format := range []string{"%s", "#%s#", "%s~", "%s.bak", "%s (2)", "%s:stream", "%s. "} {
			for _, name := range []string{fmt.Sprintf(format, stem), fmt.Sprintf(format, strings.ToUpper(stem))} {
				if !mayBeSecret(name) {
					t.Errorf("mayBeSecret(%q) = false", name)
				}
			}
		}
	}
	assertEqual(t, slices.ContainsFunc([]string{"main.go", "README", "environment.ts", "keys.json"}, mayBeSecret), false)
}

func FuzzMayBeSecret(f *testing.F) {
	for _, name := range []string{"#.ENV.bak", "Id_rsa2", "a.pem:x", "CONFIG.json~", "hgrc"} {
		f.Add(name)
	}
	f.Fuzz(func(t *testing.T, name string) {
		isSecretIn := func(parent string) bool { return isSecretName(parent, name, false) || isSecretName(parent, name, true) }
		if slices.ContainsFunc(slices.Collect(maps.Values(secretParents)), isSecretIn) || isGitConfig([]string{name}) || hasKeyExtension(name) {
			assertEqual(t, mayBeSecret(name), true)
		}
	})
}
