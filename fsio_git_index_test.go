package hashline

import (
	"encoding/binary"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
)

// newTrackedWorkspace returns a repository with tracked and untracked files that its rules ignore.
func newTrackedWorkspace(t *testing.T, initArgs ...string) *testWorkspace {
	requireGit(t)
	s := newTestWorkspace(t, Options{Deny: []string{"denied.log"}})
	s.writeFile(".gitignore", "lib/\n*.log\n.env\n")
	s.writeFile(".ignore", "*.min.js\n")
	for name := range strings.FieldsSeq("a.log denied.log .env x.min.js src/main src/lib/rate src/lib/deep/é src/lib.log") {
		s.writeFile(name, "text\n")
	}
	for i := range 200 { // several words of a split index's bitmaps, and a path prefix of over 127 bytes
		s.writeFile(fmt.Sprintf("lib/%s/%03d", strings.Repeat("d", 150), i), "other\n")
	}
	s.runGit("", append([]string{"init", "-q"}, initArgs...)...)
	s.runGit("", "add", "-f", ".")
	for name := range strings.FieldsSeq("b.log src/lib/built src/lib/deep/built src/lib/out/built other/lib/built") {
		s.writeFile(name, "text\n")
	}
	s.writeFile("src/lib/.gitignore", "!built\n") // no rule can include a file of an ignored directory
	return s
}

var trackedPaths = []string{"a.log", "src/lib.log", "src/lib/deep/é", "src/lib/rate", "src/main"}

func TestTrackedFilesAreSearched(t *testing.T) {
	for _, format := range []string{"sha1", "sha256"} {
		s := newTrackedWorkspace(t, "--object-format="+format)
		for _, commands := range [][]string{
			{"update-index --index-version 2"},
			{"update-index --skip-worktree a.log"}, // version 3
			{"update-index --index-version 4", "write-tree"},
			{"config splitIndex.maxPercentChange 100", "update-index --split-index", "update-index --chmod=+x src/lib/rate"},
		} {
			for _, command := range commands {
				s.runGit("", strings.Fields(command)...)
			}
			assertEqual(t, s.grepPaths("text", GrepOptions{}), trackedPaths)
			assertEqual(t, s.grepPaths("text", GrepOptions{Path: "src"}), trackedPaths[1:])
			assertEqual(t, len(s.grepPaths("other", GrepOptions{})), 200)
		}
		s.runGit("", "rm", "-qrf", "--cached", "lib", "src/lib/rate")
		s.runGit("", "add", "-f", "b.log")
		assertEqual(t, s.grepPaths("text|other", GrepOptions{}), []string{"a.log", "b.log", "src/lib.log", "src/lib/deep/é", "src/main"})
	}
}

func TestTrackedFilesOfOtherWorkingTrees(t *testing.T) {
	s := newTrackedWorkspace(t)
	files := s.readTree()
	maps.DeleteFunc(files, func(_, content string) bool { return content == "/" })
	virtual := s.reopen(Options{FS: newMemFS(files), Deny: s.opts.Deny})
	assertEqual(t, virtual.grepPaths("text", GrepOptions{}), trackedPaths)
	assertEqual(t, virtual.grepPaths("text", GrepOptions{Path: "src"}), trackedPaths[1:])

	s.runGit("", "-c", "user.name=a", "-c", "user.email=a@example.com", "commit", "-qm", "start")
	s.runGit("", "worktree", "add", "-q", "trees/w")
	s.runGit("", "-c", "protocol.file.allow=always", "submodule", "add", "-f", s.root, "lib/worktrees/sub")
	s.runGit("", "-C", "trees/w", "rm", "-q", "--cached", "src/lib/deep/é")
	assertEqual(t, s.grepPaths("text", GrepOptions{Glob: "{rate,é}"}),
		[]string{"lib/worktrees/sub/src/lib/deep/é", "lib/worktrees/sub/src/lib/rate", "src/lib/deep/é", "src/lib/rate"})
	for _, opts := range []GrepOptions{{Path: "trees/w", Glob: "{rate,é}"}, {Glob: "trees/w/**/{rate,é}"}} {
		assertEqual(t, s.grepPaths("text", opts), []string{"trees/w/src/lib/rate"})
	}
	assertContains(t, must(s.Grep(t.Context(), "text", GrepOptions{Path: "trees"})).String(), "1 linked worktrees")

	s.runGit("", "-C", "trees/w", "sparse-checkout", "set", "--sparse-index", "src")
	assertContains(t, s.readFile(".git/worktrees/w/index"), "sdir")
	assertEqual(t, s.grepPaths("text", GrepOptions{Path: "trees/w", Glob: "rate"}), []string{"trees/w/src/lib/rate"})
}

func TestTrackedFileWithAnotherCase(t *testing.T) {
	s := newTrackedWorkspace(t)
	s.runGit("", "config", "core.ignoreCase", "true")
	mustSucceed(os.Rename(s.path("a.log"), s.path("A.LOG")))
	assertEqual(t, s.grepPaths("text", GrepOptions{Glob: "./*"}), []string{"A.LOG"})
}

func TestUnreadableIndexIsReported(t *testing.T) {
	s := newTrackedWorkspace(t)
	index := s.readFile(".git/index")
	s.writeFile(".git/index", index[:len(index)/2])
	for _, pattern := range []string{"text", "absent"} {
		assertContains(t, must(s.Grep(t.Context(), pattern, GrepOptions{})).String(), unreadableIndexWarning)
	}
	assertEqual(t, s.grepPaths("text", GrepOptions{}), []string{"src/main"})
	assertOmits(t, must(s.Grep(t.Context(), "text", GrepOptions{Glob: "./src/main"})).String(), "index") // no rule matches
	assertContains(t, s.mustApplyAll(Edit{Op: OpReplace, Glob: "*", OldText: "text", Lines: []string{"new"}, Count: 1}).String(), unreadableIndexWarning)
}

// FuzzGitIndex checks that no input causes a panic, or yields paths that are out of
// proportion to its size.
func FuzzGitIndex(f *testing.F) {
	encodeEntry := func(nameLength uint16, name string) string {
		return string(binary.BigEndian.AppendUint16(make([]byte, 60), nameLength)) + name
	}
	const bitmap = "\x00\x00\x00\x02\x00\x00\x00\x02" + "\x00\x00\x00\x02\x00\x00\x00\x00" + "\x00\x00\x00\x00\x00\x00\x00\x01"
	hash := strings.Repeat("h", 20)
	plain := "DIRC\x00\x00\x00\x02\x00\x00\x00\x01" + encodeEntry(1, "a\x00") + "link\x00\x00\x00\x2c" + hash + bitmap + hash
	compressed := "DIRC\x00\x00\x00\x04\x00\x00\x00\x02" + encodeEntry(3, "\x00b/c\x00") + encodeEntry(3, "\x01d\x00") + hash
	readPaths := func(index, shared string) ([]string, error) {
		return readTrackedPaths(func(name string) (fileReader, error) {
			content := map[bool]string{true: index, false: shared}[name == "index"]
			return sizedReader{io.NopCloser(strings.NewReader(content)), int64(len(content))}, nil
		})
	}
	assertEqual(f, must(readPaths(plain, compressed)), []string{"", "b/d", "a"})
	for i := range len(compressed) {
		f.Add(plain[:min(i, len(plain))], compressed)
		f.Add(plain, compressed[:i]+"\xff"+compressed[i+1:])
	}
	f.Fuzz(func(t *testing.T, index, shared string) {
		paths, _ := readPaths(index, shared)
		assertLess(t, len(strings.Join(paths, "/")), 17*(len(index)+len(shared))+1)
		assertEqual(t, slices.ContainsFunc(paths, hasNUL), false)
	})
}
