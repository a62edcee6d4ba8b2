package main

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hashline-go/hashline"
)

func newTestOpener(t *testing.T, policy accessPolicy) workspaceOpener {
	open, err := newWorkspaceOpener(hashline.Options{ManyFiles: true}, policy, nil, io.Discard)
	requireNoError(t, err)
	return open
}

// assertDenied checks that a server started with args refuses to read each path in
// denied, and reads each path in allowed. It creates the files.
func assertDenied(t *testing.T, args string, denied, allowed []string) {
	for expected, paths := range map[string][]string{`"isError":true`: denied, ":content": allowed} {
		for _, path := range paths {
			t.Run(path, func(t *testing.T) {
				writeFile(t, path, "content\n")
				commandCase{args: args, stdin: formatRead(path), stdout: expected}.runAndCheck(t)
			})
		}
	}
}

func TestDenyFlags(t *testing.T) {
	setUpProject(t)
	writeFile(t, "one", byteOrderMark+"*.log\r\n\r\n# note\r\n!keep.log\r\n!k.pem\r\n\\#hash\r\n")
	writeFile(t, "two", "/build\n/tmp/\nlast") // a leading slash is the workspace root, even if /tmp exists
	denied := []string{"k.pem", "private/a", "a.log", "#hash", "build/a", "tmp/a", "last"}
	allowed := []string{"keep.log", "sub/build/a", "# note"}
	assertDenied(t, "mcp --deny *.pem --deny private --deny-from one --deny-from missing --deny-from two", denied, allowed)
}

func TestUnreadableDenyFileIsAnError(t *testing.T) {
	setUpProject(t)
	writeFile(t, "directory/f", "")
	writeFile(t, "utf16", "\xff\xfea\x00\n\x00")
	paths := []string{"directory", "utf16"}
	if makeSymlink("missing", "dangling") == nil {
		paths = append(paths, "dangling")
	}
	for _, path := range paths {
		t.Run(path, commandCase{args: "mcp --deny-from " + path, status: 2, stderr: path}.runAndCheck)
	}
}

func TestUnusableLineOfDenyFileIsSkipped(t *testing.T) {
	setUpProject(t)
	writeFile(t, "rules", "../shared\n\n[\nprivate\n")
	writeFile(t, "private", "content\n")
	for _, c := range []commandCase{
		{args: "mcp --deny-from rules", stdin: formatRead("private"), stdout: "denies access", stderr: `rules: invalid deny pattern "../shared"`},
		{args: "mcp --deny-from rules", stdin: formatRead("f"), stdout: ":import os", stderr: `rules: invalid deny pattern "["`},
		{args: "mcp --deny [", status: 2, stderr: "invalid deny pattern"},
	} {
		t.Run(c.args, c.runAndCheck)
	}
}

func TestDenyFileAppliesInOtherClientRoots(t *testing.T) {
	for _, line := range []string{"../shared/private", "../shared"} {
		for _, base := range []string{".", "worktree"} {
			t.Run(line+" from "+base, func(t *testing.T) {
				t.Chdir(t.TempDir())
				writeFile(t, "shared/private/a", "content\n")
				writeFile(t, "project/worktree/.git", "")
				writeFile(t, "project/rules", line+"\n[\n")
				t.Chdir("project")
				withServer(t, newTestOpener(t, accessPolicy{denyFiles: []string{"rules"}}), nil, func(c *testClient) {
					arguments := fmt.Sprintf(`{"file_path":%q}`, resolvePath("../shared/private/a"))
					reply := c.popReply(callFunc(callStateless).withRoots(c, "hashline_read", arguments, base, "../shared"))
					if !strings.Contains(reply, "denies access") {
						t.Errorf("the reply is %q, expected a denial", reply)
					}
				})
			})
		}
	}
}

func TestGrepRefusesAllowSecrets(t *testing.T) {
	setUpProject(t)
	commandCase{args: "grep --allow-secrets import", status: 2, stderr: "--no-ignore"}.runAndCheck(t)
}

func TestDenyPatternsApplyInWorktree(t *testing.T) {
	for _, test := range []struct {
		patterns        string // $PWD is the working directory, which is also $HOME/p[1]
		denied, allowed string // relative to the worktree, trees/w
	}{
		{"private", "private/a sub/private ../../open", "open"},
		{"/private ./key sub/*.log", "private key sub/a.log", "sub/private a.log"},
		{"trees/w/own /trees/*/a trees/**/*.log", "own a sub/b.log", "sub/own"},
		{`trees\w\own`, "own", "open"},
		{"$PWD/private $PWD/trees/w/own", "private own", "open"},
		{"~/p[1]/private ~/p[1]/trees/w/own", "private own", "open"},
		{"../p[1]/trees/w/own", "own", "open"},
		{"*.log !keep.log", "a.log", "keep.log"},
		{"*.log !trees/ !*/", "a.log", "open"},
		{"trees !*.md", "open a.md", ""},
		{"trees/* !trees/w", "", "open"},
	} {
		t.Run(test.patterns, func(t *testing.T) {
			home := t.TempDir()
			t.Setenv("HOME", home)
			t.Setenv("USERPROFILE", home)
			project := filepath.Join(home, "p[1]")
			writeFile(t, filepath.Join(project, "trees/w/.git"), "")
			t.Chdir(project)
			var policy accessPolicy
			for pattern := range strings.FieldsSeq(test.patterns) {
				policy.denyPatterns = append(policy.denyPatterns, strings.Replace(pattern, "$PWD", filepath.ToSlash(project), 1))
			}
			withServer(t, newTestOpener(t, policy), nil, func(c *testClient) {
				for expected, names := range map[string]string{"error": test.denied, "1#": test.allowed} {
					for name := range strings.FieldsSeq(names) {
						writeFile(t, "trees/w/"+name, "content\n")
						c.assertReply(callFunc(callStateless).withRoots(c, "hashline_read", `{"file_path":"`+name+`"}`, "trees/w"), expected)
					}
				}
			})
		})
	}
}

func formatCreate(path string) string {
	return fmt.Sprintf(`{"file_path":%q,"op":"create","new_text":"{}"}`, path)
}

const clientConfigRefusal = "--allow-client-config"

func TestClientConfigurationIsReadOnly(t *testing.T) {
	for _, path := range []string{
		".mcp.json", "a/b/.MCP.json", ".claude/settings.local.json", "a/.claude/settings.json", ".claude/agents/a.md",
		".geminiignore", ".gemini/settings.json", ".gemini/.env", ".gemini/policies/a.toml", ".gemini/sandbox.bashrc",
		"opencode.json", ".opencode/opencode.jsonc", ".opencode/plugins/a/index.ts", ".opencode/tool/a.js", "rules",
		"tui.json", "a/.opencode/tui.jsonc", ".codex/config.toml", ".cursor/mcp.json", "a/.vscode/mcp.json",
	} {
		t.Run(path, func(t *testing.T) {
			setUpProject(t)
			create := formatEdit(formatCreate(path))
			commandCase{args: "mcp --deny-from rules", stdin: create, stdout: clientConfigRefusal}.runAndCheck(t)
			commandCase{args: "mcp --deny-from rules --allow-client-config", stdin: create, stdout: "applied"}.runAndCheck(t)
			commandCase{args: "mcp --allow-secrets", stdin: formatRead(path), stdout: ":{}"}.runAndCheck(t)
		})
	}
}

func TestOtherClientFilesAreWritable(t *testing.T) {
	setUpProject(t)
	for _, path := range []string{
		".claude/commands/a.md", ".claude/skills/a/SKILL.md", ".claude/worktrees/w/a.go", ".opencode/plans/a.md",
		"settings.json", "agents/a.md", "GEMINI.md", "src/locales/tui.json",
	} {
		t.Run(path, commandCase{args: "mcp", stdin: formatEdit(formatCreate(path)), stdout: "applied"}.runAndCheck)
	}
}

func TestNoOpWritesClientConfiguration(t *testing.T) {
	setUpProject(t)
	writeFile(t, ".mcp.json", "old\n")
	anchor := readFirstAnchor(t, "read .mcp.json")
	for _, edit := range []string{
		`{"file_path":".mcp.json","op":"append","new_text":"new"}`,
		`{"file_path":".mcp.json","op":"delete_file","anchor":"` + anchor + `"}`,
		`{"file_path":".mcp.json","op":"rename_file","to_file":"g"}`,
		`{"file_path":"f","op":"rename_file","to_file":"opencode.json"}`,
		`{"file_path":"f","op":"copy","anchor":"` + readFirstAnchor(t, "read f") + `","to_file":".mcp.json","after":"EOF"}`,
		`{"glob":"*.json","op":"replace","old_text":"old","new_text":"new","expected_count":1}`,
	} {
		t.Run(edit, commandCase{args: "mcp", stdin: formatEdit(edit), stdout: clientConfigRefusal}.runAndCheck)
	}
}

func TestClientConfigurationInEveryRoot(t *testing.T) {
	setUpProject(t)
	writeFile(t, ".claude/f", "")
	writeFile(t, "other/f", "")
	for _, path := range []string{"settings.json", "../other/.mcp.json"} {
		t.Run(path, commandCase{args: "mcp --root .claude --root other", stdin: formatEdit(formatCreate(path)), stdout: clientConfigRefusal}.runAndCheck)
	}
}

func TestLinkedClientConfigurationIsReadOnly(t *testing.T) {
	for _, test := range []struct{ link, target, path string }{
		{"link", ".claude", "link/settings.json"},
		{".gemini", "shared", "shared/settings.json"},
		{".mcp.json", "shared/servers.json", "shared/servers.json"},
		{".claude/settings.json", "../shared/a.json", "shared/a.json"},
		{".claude/agents", "../shared", "shared/a.md"},
		{".claude/hooks/a.sh", "../../shared/a.sh", "shared/a.sh"},
	} {
		t.Run(test.link, func(t *testing.T) {
			setUpProject(t)
			writeFile(t, "p{1,[2]/.claude/hooks/f", "")
			writeFile(t, "p{1,[2]/shared/f", "")
			t.Chdir("p{1,[2]")
			if err := makeSymlink(test.target, test.link); err != nil {
				t.Skip(err)
			}
			commandCase{args: "mcp", stdin: formatEdit(formatCreate(test.path)), stdout: clientConfigRefusal}.runAndCheck(t)
			commandCase{args: "mcp", stdin: formatEdit(formatCreate("new")), stdout: "applied"}.runAndCheck(t)
		})
	}
}

func TestHardLinkToClientConfigurationIsReadOnly(t *testing.T) {
	setUpProject(t)
	if err := os.Link("f", ".mcp.json"); err != nil {
		t.Skip(err)
	}
	commandCase{args: "mcp", stdin: formatEdit(`{"file_path":"f","op":"append","new_text":"x"}`), stdout: clientConfigRefusal}.runAndCheck(t)
}

func TestRefusalsNameFlags(t *testing.T) {
	setUpProject(t)
	writeFile(t, ".env", "")
	writeFile(t, "a.go", "Options.AllowSecrets\n")
	commandCase{args: "mcp", stdin: formatRead(".env"), stdout: "sets --allow-secrets."}.runAndCheck(t)
	commandCase{args: "mcp", stdin: formatRead("a.go"), stdout: ":Options.AllowSecrets"}.runAndCheck(t)
	staleEdit := `{"file_path":"a.go","op":"delete","anchor":"1#ZZZZ"}`
	commandCase{args: "mcp", stdin: formatEdit(staleEdit), stdout: ":Options.AllowSecrets"}.runAndCheck(t)
}
