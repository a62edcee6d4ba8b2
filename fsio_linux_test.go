package hashline

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

const nobodyID = 65534

func (s *testWorkspace) statFile(name string) *syscall.Stat_t {
	return must(os.Stat(s.path(name))).Sys().(*syscall.Stat_t)
}

func TestWriteKeepsMetadata(t *testing.T) {
	s := newTestWorkspace(t, Options{})
	path := s.writeFile("f", "a\n")
	if os.Getuid() == 0 {
		mustSucceed(os.Chown(path, nobodyID, nobodyID))
	}
	mustSucceed(os.Chmod(path, 0o750|fs.ModeSetgid))
	hasXattr := syscall.Setxattr(path, "user.colour", []byte("blue"), 0) == nil
	s.createSymlink("link", path)
	before := s.statFile("f")
	s.mustApply("link", replaceEdit(s.readAnchors("f")[1], "b")) // both names share one history
	after := s.statFile("f")
	assertEqual(t, [3]uint32{after.Mode, after.Uid, after.Gid}, [3]uint32{before.Mode, before.Uid, before.Gid})
	if after.Ino == before.Ino {
		t.Errorf("the inode is still %d, expected a rename", after.Ino)
	}
	assertEqual(t, must(os.Readlink(s.path("link"))), path)
	value := make([]byte, 4)
	if syscall.Getxattr(path, "user.colour", value); hasXattr {
		assertEqual(t, string(value), "blue")
	}

	defer syscall.Umask(syscall.Umask(0o027))
	s.mustApply("d/new", createEdit("x"))
	assertEqual(t, [2]uint32{s.statFile("d").Mode & 0o777, s.statFile("d/new").Mode & 0o777}, [2]uint32{0o750, 0o640})
}

// encodeACL returns a POSIX ACL in which the owner and the user nobody may read and write,
// and no one else has access.
func encodeACL() []byte {
	const version, owner, user, group, mask, other, noID = 2, 0x1, 0x2, 0x4, 0x10, 0x20, 1<<32 - 1
	entries := []uint32{version, 6<<16 | owner, noID, 6<<16 | user, nobodyID, group, noID, 6<<16 | mask, noID, other, noID}
	return must(binary.Append(nil, binary.LittleEndian, entries))
}

// describeMetadata returns the mode, owner, group and extended attributes of a file.
func (s *testWorkspace) describeMetadata(name string) string {
	file := must(os.Open(s.path(name)))
	defer file.Close()
	stat := s.statFile(name)
	return fmt.Sprintf("%o %d:%d %q", stat.Mode, stat.Uid, stat.Gid, must(readAttributes(file)))
}

func TestUndoOfDeletionRestoresMetadata(t *testing.T) {
	for name, setMetadata := range map[string]func(path string) error{
		"owner":     func(path string) error { return os.Chown(path, 1234, 1234) },
		"attribute": func(path string) error { return syscall.Setxattr(path, "user.origin", []byte("import"), 0) },
		"ACL":       func(path string) error { return syscall.Setxattr(path, "system.posix_acl_access", encodeACL(), 0) },
		"ACL of the directory": func(path string) error {
			return syscall.Setxattr(filepath.Dir(path), "system.posix_acl_default", encodeACL(), 0)
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newTestWorkspace(t, Options{})
			if err := setMetadata(s.writeFile("f", "a\n")); err != nil {
				t.Skip(err)
			}
			before := s.describeMetadata("f")
			batch := s.mustApplyAll(inFile("f", Edit{Op: OpDeleteFile, Anchor: s.readAnchors("f")[1]}))
			s.mustApplyAll(undoEdit(batch))
			assertEqual(t, s.describeMetadata("f"), before)
		})
	}
}

func TestLostAttributeNarrowsPermissions(t *testing.T) {
	s := newTestWorkspace(t, Options{})
	mustSucceed(os.Chmod(s.writeFile("f", "a\n"), 0o774|fs.ModeSetuid))
	batch := s.mustApplyAll(inFile("f", Edit{Op: OpDeleteFile, Anchor: s.readAnchors("f")[1]}))
	s.undoLog.get(batch.ID).files[0].metadata.attributes = map[string]string{"unsupported.name": "x"}
	s.mustApplyAll(undoEdit(batch))
	assertEqual(t, must(os.Stat(s.path("f"))).Mode(), 0o744)
}

func TestWriteInPlace(t *testing.T) {
	s := newTestWorkspace(t, Options{})
	mustSucceed(os.Link(s.writeFile("f", "a long line\n"), s.path("other name")))
	edit := replaceEdit(s.readAnchors("f")[1], "b")
	s.injectAtStep("overwrite", func() error { // simulates a partial write
		must(must(os.OpenFile(s.path("f"), os.O_WRONLY, 0)).WriteString("b\n"))
		return syscall.ENOSPC
	})
	assertErrorIs(t, s.tryApply("f", edit), syscall.ENOSPC)
	assertEqual(t, s.readFile("other name"), "a long line\n")
	s.injectAtStep("", nil)
	s.mustApply("f", edit)
	assertEqual(t, s.readFile("other name"), "b\n")

	s.writeFile("mounted", "a\n")
	s.injectAtStep("rename", func() error { return syscall.EBUSY })
	before := s.statFile("mounted").Ino
	s.mustApply("mounted", appendEdit("b"))
	assertEqual(t, [2]any{s.readFile("mounted"), s.statFile("mounted").Ino}, [2]any{"a\nb\n", before})
	s.assertNoTempFiles()
}

func TestReadOnly(t *testing.T) {
	s := newTestWorkspace(t, Options{})
	mustSucceed(os.Chmod(s.writeFile("f", "a\n"), 0o444))
	assertErrorIs(t, s.tryApply("f", appendEdit("b")), fs.ErrPermission)
	if os.Getuid() == 0 {
		return // TestAsAnotherUser runs the rest
	}
	s.writeFile("d/f", "a\n")
	mustSucceed(errors.Join(os.Chmod(s.path("d"), 0o555), os.Chmod(s.writeFile("d2/f", "a\n"), 0), os.Mkdir(s.path("d3"), 0)))
	defer os.Chmod(s.path("d"), 0o755)
	defer os.Chmod(s.path("d3"), 0o755)
	assertEqual(t, s.mustApply("d/f", appendEdit("b")).New, s.readFile("d/f"))
	assertErrorIs(t, s.tryApply("d/new", createEdit()), fs.ErrPermission)
	assertErrorIs(t, s.tryApply("d2/f", appendEdit("b")), fs.ErrPermission)
	assertContains(t, must(s.Grep(t.Context(), "a", GrepOptions{})).String(), "[Skipped: 2 unreadable.]")
	if sharedRoot := os.Getenv("CHILD_ROOT"); sharedRoot != "" {
		s = (&testWorkspace{t: t, root: sharedRoot}).reopen(Options{})
		assertErrorIs(t, s.tryApply("readonly", appendEdit("b")), fs.ErrPermission)
		s.mustApply("writable", appendEdit("b"))
		assertEqual(t, [2]any{s.readFile("writable"), s.statFile("writable").Uid}, [2]any{"a\nb\n", uint32(0)})
		s.assertNoTempFiles()
	}
}

// TestAsAnotherUser reruns the permission tests as an unprivileged user.
func TestAsAnotherUser(t *testing.T) {
	if os.Getuid() != 0 {
		t.Skip("not running as root")
	}
	s := newTestWorkspace(t, Options{})
	binary := s.writeFile("test", string(must(os.ReadFile(os.Args[0]))))
	mustSucceed(errors.Join(os.Chmod(filepath.Dir(s.root), 0o755), os.Chmod(s.root, 0o777), os.Chmod(binary, 0o755),
		os.Chmod(s.writeFile("writable", "a\n"), 0o666), os.Chmod(s.writeFile("readonly", "a\n"), 0o644)))
	cmd := exec.Command(binary, "-test.run=ReadOnly|KeepsMetadata|InPlace|CorruptStore|EachStep")
	cmd.Dir, cmd.Env = s.root, append(os.Environ(), "CHILD_ROOT="+s.root, "TMPDIR="+s.root)
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobodyID, Gid: nobodyID}}
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
}

func TestStoreMustBePrivate(t *testing.T) {
	dir := t.TempDir()
	storeDir := must(openLedgerStore(dir)).dir
	assertEqual(t, must(os.Stat(storeDir)).Mode().Perm(), 0o700)
	mustSucceed(os.Chmod(storeDir, 0o777))
	_, err := openLedgerStore(dir)
	assertErrorIs(t, err, errStore)
	if os.Getuid() == 0 {
		mustSucceed(errors.Join(os.Chmod(storeDir, 0o700), os.Chown(dir, nobodyID, nobodyID)))
		_, err = openLedgerStore(dir)
		assertErrorIs(t, err, errStore)
	}
}

func TestSpecialFilesAndLocksDoNotHang(t *testing.T) {
	s := newTestWorkspace(t, Options{})
	s.writeFile("d/f", "text\n")
	mustSucceed(errors.Join(syscall.Mkfifo(s.path("pipe"), 0o666), syscall.Mkfifo(s.path(".gitignore"), 0o666)))
	s.createSymlink("loop", "loop")
	s.createSymlink("d/up", "..")
	s.createSymlink("dangling", "nowhere")
	for _, s := range []*testWorkspace{s, s.reopen(Options{Unconfined: true})} {
		for _, name := range []string{"pipe", "pipe/f", "loop", "dangling", "/dev/zero"} {
			_, readErr := s.Read(t.Context(), name, ReadOptions{})
			_, grepErr := s.Grep(t.Context(), "x", GrepOptions{Path: name})
			if readErr == nil || grepErr == nil || s.tryApply(name, appendEdit("x")) == nil || s.tryApply(name, createEdit()) == nil {
				t.Errorf("%s was accepted", name)
			}
		}
		assertEqual(t, s.grepPaths("text", GrepOptions{Path: "d"}), []string{"d/f"})
		assertContains(t, must(s.Grep(t.Context(), "none", GrepOptions{})).String(), "1 file searched. Skipped: 3 links, 2 pipes or devices.")
	}
	_, err := NewWorkspace(s.path("pipe"), Options{})
	assertErrorIs(t, err, syscall.ENOTDIR)

	lockHolder := must(os.Open(s.path("d/f")))
	defer lockHolder.Close()
	tryLock(lockHolder)
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	_, err = s.Apply(ctx, "d/f", appendEdit("x"))
	assertErrorIs(t, err, context.DeadlineExceeded)
}

func TestConfinement(t *testing.T) {
	outside, s := newTestWorkspace(t, Options{}), newTestWorkspace(t, Options{Deny: []string{"denied", "alias"}})
	secret := outside.writeFile("f", "secret\n")
	s.writeFile("d/e/f", "inside\n")
	s.writeFile("denied", "secret\n")
	s.writeFile(".git/config", "secret\n")
	for name, target := range map[string]string{
		"file": secret, "dir": outside.root, "up": "..", "new": outside.path("new"),
		"abs": s.path("d/e/f"), "deep": "d/e", "to denied": "denied", "alias": "d/e/f", "git": ".git",
	} {
		s.createSymlink(name, target)
	}
	up := "../" + filepath.Base(outside.root)
	for _, name := range []string{secret, up + "/f", "file", "dir/f", "dir/missing/f", "up/" + up[3:] + "/f", "d/../" + up + "/f", "dir/../x", "/", ".."} {
		_, err := s.Read(t.Context(), name, ReadOptions{})
		assertErrorIs(t, err, ErrOutside)
		assertErrorIs(t, s.tryApply(name, appendEdit("x")), ErrOutside)
		assertErrorIs(t, s.tryApply(name, createEdit("x")), ErrOutside)
		_, err = s.Grep(t.Context(), "secret", GrepOptions{Path: name})
		assertErrorIs(t, err, ErrOutside)
	}
	for _, name := range []string{"to denied", "alias", "git/config"} {
		assertErrorIs(t, s.tryApply(name, appendEdit("x")), fs.ErrPermission)
	}
	for _, name := range []string{"new", "new/f"} {
		if s.tryApply(name, createEdit("x")) == nil {
			t.Errorf("%s was created through a dangling link", name)
		}
	}
	for _, glob := range []string{"", "../**", up + "/*", secret, "dir/**", "**/file"} {
		assertEqual(t, s.grepPaths("secret", GrepOptions{Glob: glob, NoIgnore: true}), nil)
	}
	for _, name := range []string{"abs", "deep/f", "deep/../e/f", s.path("d/e/f"), "up/" + filepath.Base(s.root) + "/abs"} {
		assertEqual(t, s.mustApply(name, appendEdit("x")).Path, s.path("d/e/f"))
	}
	assertEqual(t, len(must(os.ReadDir(outside.root))), 1)
}

func TestSymlinkRace(t *testing.T) {
	outside, s := newTestWorkspace(t, Options{}), newTestWorkspace(t, Options{Deny: []string{"/denied"}})
	outside.writeFile("f", "secret\n")
	s.writeFile("denied/f", "secret\n")
	s.writeFile("d/f", "inside\n")
	s.createSymlink("out", outside.root)
	s.createSymlink("in", "denied")
	ctx, stop := context.WithCancel(t.Context())
	var wg sync.WaitGroup
	wg.Go(func() {
		for ctx.Err() == nil {
			for _, link := range []string{"out", "in"} {
				for _, move := range [][2]string{{"d", "real"}, {link, "d"}, {"d", link}, {"real", "d"}} {
					if os.Rename(s.path(move[0]), s.path(move[1])) != nil {
						os.RemoveAll(s.path(move[1])) // created by a concurrent edit
						os.Rename(s.path(move[0]), s.path(move[1]))
					}
				}
			}
		}
	})
	for i := range 300 {
		for k, args := range []string{`{"path":"d/f"}`, `{"path":"d/f","edits":{"op":"append","new_text":"x"}}`, `{"pattern":"e","path":"` + "d."[i%2:i%2+1] + `"}`} {
			if reply := must(s.Tools()[k].Call(t.Context(), []byte(args))); strings.Contains(reply.Text, ":secret") {
				t.Errorf("%s leaked: %s", args, reply.Text)
			}
		}
		s.tryApply("d/new", createEdit())
	}
	stop()
	wg.Wait()
	assertEqual(t, [2]string{outside.readFile("f"), s.readFile("denied/f")}, [2]string{"secret\n", "secret\n"})
	for _, path := range []string{outside.path("new"), s.path("denied/new")} {
		if pathExists(path) {
			t.Errorf("%s was created", path)
		}
	}
}

func TestSearchOfAFileBeingReplaced(t *testing.T) {
	s := newTestWorkspace(t, Options{})
	s.writeFile("f", "text\n")
	ctx, stop := context.WithCancel(t.Context())
	var wg sync.WaitGroup
	defer wg.Wait()
	defer stop()
	wg.Go(func() {
		for s.writeFile("a", "text\n"); ctx.Err() == nil; {
			for _, name := range []string{"a", "f"} { // swap the two files
				os.Link(s.path(name), s.path("next "+name))
			}
			os.Rename(s.path("next a"), s.path("f"))
			os.Rename(s.path("next f"), s.path("a"))
		}
	})
	for range 2000 {
		assertEqual(t, s.grepPaths("text", GrepOptions{Path: "f"}), []string{"f"})
	}
}

func TestSearchLeaksNoDescriptors(t *testing.T) {
	s := newTestWorkspace(t, Options{})
	for _, a := range "abcdefghijklmnop" {
		for _, b := range "abcdefghijklmnop" {
			s.writeFile(string([]rune{a, '/', b, '/', 'f'}), "text\n")
		}
	}
	countDescriptors := func() int { return len(must(os.ReadDir("/proc/self/fd"))) }
	before := countDescriptors()
	for _, limit := range []int{0, 1, 100} {
		s.grepPaths("text", GrepOptions{Limit: limit})
		s.grepPaths("text", GrepOptions{Limit: limit, Path: "a/b"})
	}
	if after := countDescriptors(); after > before {
		t.Errorf("%d descriptors are open, expected at most %d", after, before)
	}
}

func TestCommitIsAtomicAtEveryDescriptorLimit(t *testing.T) {
	var original syscall.Rlimit
	mustSucceed(syscall.Getrlimit(syscall.RLIMIT_NOFILE, &original))
	defer syscall.Setrlimit(syscall.RLIMIT_NOFILE, &original)
	s := newTestWorkspace(t, Options{})
	s.writeFile("a/b/c/deep", "")
	edits := append(s.setUpAllWriteKinds(), inFile("a/b/c/deep", toFile("f/g/h/deep", Edit{Op: OpRenameFile})))
	before := s.readTree()
	for limit := len(must(os.ReadDir("/proc/self/fd"))) + 4; ; limit++ {
		mustSucceed(syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: uint64(limit), Max: original.Max}))
		err := s.tryApplyAll(edits...)
		mustSucceed(syscall.Setrlimit(syscall.RLIMIT_NOFILE, &original))
		if err == nil {
			return
		}
		assertErrorIs(t, err, syscall.EMFILE)
		assertEqual(t, s.readTree(), before)
	}
}

// A read of smaps is short after each page of records, and procfs is mounted in a local directory.
func TestShortReadBelowMountPointIsNotEOF(t *testing.T) {
	dir := must(newNativeDirectory(os.OpenRoot("/")))
	for _, name := range []string{"proc", fmt.Sprint(os.Getpid())} {
		defer dir.close()
		dir = must(dir.openSubdirectory(name))
	}
	defer dir.close()
	assertContains(t, string(must(readRawFile(dir.open("smaps")))), "[stack]")
}

func TestDirectoryReadsFilesOfAnySize(t *testing.T) {
	s := newTestWorkspace(t, Options{})
	dir := must(newNativeDirectory(os.OpenRoot(s.root)))
	defer dir.close()
	for _, size := range []int{0, 1, 4095, 4096, 4097, chunkSize, chunkSize + 1} {
		content := strings.Repeat("x", size)
		s.writeFile("f", content)
		assertEqual(t, string(must(readTextFile(dir.open("f")))), content)
	}
}
