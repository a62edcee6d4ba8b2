package main

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"
)

func TestCommands(t *testing.T) {
	setUpProject(t)
	anchor := readFirstAnchor(t, "read f --ledger "+t.TempDir())
	twoFileEdits := `[{"file_path":"f","op":"append","new_text":"x"},{"file_path":"g","op":"create","new_text":"y"}]`
	// The cases run in order: the last three modify f.
	for _, c := range []commandCase{
		{args: "--help", stdout: "hashline read (FILE"},
		{args: "edit -h", stdout: "hashline read (FILE"},
		{args: "--version", stdout: "hashline 0.3.0\n"},
		{args: "", status: 2, stderr: "must be read, edit, grep or mcp"},
		{args: "read", status: 2, stderr: "one file"},
		{args: "read f --bogus", status: 2, stderr: "bogus"},
		{args: "read f --limit", status: 2, stderr: "needs an argument"},
		{args: "read missing", status: 2, stderr: "no such file"},
		{args: "edit f", status: 2, stderr: "--edits"},
		{args: "read --limit=1 f", stdout: anchor + ":import os\n[Lines 1-1 of 2."},
		{args: "--short read f --offset 2", stdout: "2#PH:import sys\n"},
		{args: "read f --view text", stdout: "import os\nimport sys\n"},
		{args: "read .", stdout: "f\n"},
		{args: "grep SYS -iC1 --plain-hashes", stdout: "f\n 1#ZTVK:import os\n>2#HBPH:import sys\n"},
		{args: "grep -l -g * --no-ignore --limit 1 -e os .", stdout: "f\n"},
		{args: "grep s --view count", stdout: "f: 3\n"},
		{args: "grep s --limit 1 --offset 2", stdout: ":import sys\n"},
		{args: "grep -g f", stdout: "f\n"},
		{args: "grep --files .", stdout: "f\n"},
		{args: "grep -F -- -o. f", status: 1, stdout: "No matches in 1 file"},
		{args: "grep -e -- f", status: 1, stdout: "No matches"},
		{args: "grep a(b", status: 2, stderr: `missing closing ): "a(b"`},
		{args: "read f --plain-hashes --offset -1", stdout: "2#HBPH:import sys\n"},
		{args: "read f --sparse-anchors --short", status: 2, stderr: "--sparse-anchors cannot be combined"},
		{args: "--plain-hashes mcp --sparse-anchors", status: 2, stderr: "--sparse-anchors cannot be combined"},
		{args: "mcp --max-bytes 999", status: 2, stderr: "--max-bytes must be at least 1000"},
		{args: "grep -e a -e b", status: 2, stderr: "one pattern"},
		{args: "edit f --edits [{", status: 1, stderr: "Nothing was written: edits is not valid JSON"},
		{args: "edit f --edits-stdin", status: 1, stderr: "Nothing was written:"},
		{args: "edit f --edits-stdin", stdin: "[{\"op\":\"append\",\"new_text\":\"\xe9\"}]", status: 1, stderr: "not valid UTF-8"},
		{args: "edit f --dry-run --edits " + formatDeleteEdit(anchor), stdout: "-1#    :import os\n 1#    :import sys\n"},
		{args: "edit f --dry-run --unified --edits " + formatDeleteEdit(anchor), stdout: "@@ -1,2 +1,1 @@\n-import os\n"},
		{args: "edit --dry-run --edits " + twoFileEdits, stdout: "Preview of a change to 2 files"},
		{args: "edit --dry-run --unified --edits " + twoFileEdits, stdout: "+x\n--- /dev/null\n+++ b/g\n"},
		{args: "edit f --edits " + formatDeleteEdit("2#PH"), status: 1, stderr: "two letters"},
		{args: "edit f --short --dry-run --edits " + formatDeleteEdit("2#PH"), stdout: "-2#  :import sys"},
		{args: "edit --edits " + twoFileEdits, stdout: "Edit applied: 2 files\nf +1 -0\n"},
		{args: "edit f --diff-context 1 --edits-stdin", stdin: "\uFEFF" + formatDeleteEdit(anchor), stdout: "<diff>"},
		{args: "edit f --edits " + formatDeleteEdit(anchor), status: 1, stderr: "already been applied"},
	} {
		t.Run(c.args, c.runAndCheck)
	}
}

func TestGrepFlags(t *testing.T) {
	setUpProject(t)
	writeFile(t, "a.go", "one\ntwo\nthree\ntwofold\nfive\n")
	writeFile(t, "b.py", "x\ny\nz\nw\nv\nthree\n")
	rowPattern := regexp.MustCompile(`(?m)^([> ]\d+)#`)
	for args, expected := range map[string]string{
		"-n two":                   ">2>4",
		"-nw two":                  ">2",
		"-A1 three a.go":           ">3 4",
		"-B 2 three a.go":          " 1 2>3",
		"-A 0 -C 1 three a.go":     " 2>3",
		"-C1 -A2 three a.go":       " 2>3 4 5",
		"-t py three":              ">6",
		"-tgo -t py three":         ">3>6",
		`-U one\ntwo`:              ">1>2",
		`--multiline e\stwof a.go`: ">3>4",
	} {
		t.Run(args, func(t *testing.T) {
			rows := ""
			for _, match := range rowPattern.FindAllStringSubmatch(runSuccessfully(t, "grep "+args, ""), -1) {
				rows += match[1]
			}
			assertEqual(t, "rows", rows, expected)
		})
	}
	for _, c := range []commandCase{
		{args: "grep -t py", stdout: "b.py\n"},
		{args: "grep -t bogus two", status: 2, stderr: "bogus"},
		{args: "grep -v two", status: 2, stderr: "-v"},
		{args: "grep two -no", status: 2, stderr: "-o"},
		{args: "grep -A -1 two", status: 2, stderr: "negative"},
	} {
		t.Run(c.args, c.runAndCheck)
	}
}

func TestSparseAnchors(t *testing.T) {
	setUpProject(t)
	anchor := readFirstAnchor(t, "read f --sparse-anchors")
	commandCase{args: "read f --sparse-anchors", stdout: anchor + ":import os\nimport sys\n"}.runAndCheck(t)
	commandCase{args: "grep os -A1 --sparse-anchors", stdout: anchor + ":import os\nimport sys\n"}.runAndCheck(t)
	commandCase{args: "mcp --sparse-anchors", stdin: formatRead("f"), stdout: anchor + `:import os\nimport sys`}.runAndCheck(t)
	runSuccessfully(t, "edit f --sparse-anchors --edits "+formatDeleteEdit(anchor+">sys"), "")
	content, _ := os.ReadFile("f")
	assertEqual(t, "content of f", string(content), "import os\n")
}

func TestPlainHashesAcceptAnchorThatWasNeverDisplayed(t *testing.T) {
	for flag, anchor := range map[string]string{"--plain-hashes": "2#HBPH", "--short": "2#PH"} {
		t.Run(flag, func(t *testing.T) {
			setUpProject(t)
			commandCase{args: "edit f " + flag + " --edits " + formatDeleteEdit(anchor), stdout: "Edit applied"}.runAndCheck(t)
		})
	}
}

func TestMaxBytesLimitsEveryReply(t *testing.T) {
	setUpProject(t)
	writeFile(t, "long", strings.Repeat("a line of text\n", 500))
	const edits = `[{"op":"append","new_text":"x"}]`
	var response outgoingMessage
	requireNoError(t, json.Unmarshal([]byte(runSuccessfully(t, "mcp --max-bytes 2000", formatRead("long"))), &response))
	for command, output := range map[string]string{
		"read": runSuccessfully(t, "read long --max-bytes 2000", ""),
		"grep": runSuccessfully(t, "grep line --max-bytes 2000", ""),
		"edit": runSuccessfully(t, "edit long --edits-stdin --diff-context 400 --max-bytes 2000", edits),
		"mcp":  response.Result.Content[0].Text,
	} {
		if len(output) < 1000 || len(output) > 2000 {
			t.Errorf("%s: the reply has %d bytes, expected 1000 to 2000", command, len(output))
		}
	}
}

func TestCommandsReportInterruptedCall(t *testing.T) {
	const journal, note = ".hashline-commit.journal", "[Note: an earlier call"
	for _, c := range []commandCase{
		{args: "read f", stdout: note},
		{args: "grep os", stdout: note},
		{args: `edit f --unified --edits [{"op":"append","new_text":"x"}]`, stdout: "+x\n", stderr: note},
	} {
		t.Run(c.args, func(t *testing.T) {
			setUpProject(t)
			writeFile(t, journal, "")
			info, err := os.Stat(journal)
			requireNoError(t, err)
			stat := reflect.ValueOf(info.Sys()).Elem()
			if !stat.FieldByName("Ino").IsValid() {
				t.Skip("no inode numbers")
			}
			writeFile(t, journal, fmt.Sprintf("%v:%v\n", stat.FieldByName("Dev"), stat.FieldByName("Ino")))
			c.runAndCheck(t)
		})
	}
}

func TestColorizeDiff(t *testing.T) {
	assertEqual(t, "colorized diff", colorizeDiff(" a\n-b\n+c\n"), " a\n\x1b[31m-b\x1b[0m\n\x1b[32m+c\x1b[0m\n")
}

func TestIsColorEnabled(t *testing.T) {
	file, _ := os.Create(filepath.Join(t.TempDir(), "out"))
	defer file.Close()
	device, _ := os.Open(os.DevNull) // a character device, like a terminal
	defer device.Close()
	t.Setenv("TERM", "xterm")
	for _, test := range []struct {
		name     string
		output   *os.File
		noColor  string
		expected bool
	}{
		{"device", device, "", true},
		{"device with NO_COLOR", device, "1", false},
		{"file", file, "", false},
		{"file with NO_COLOR", file, "1", false},
	} {
		t.Run(test.name, func(t *testing.T) {
			t.Setenv("NO_COLOR", test.noColor)
			if actual := isColorEnabled(test.output); actual != test.expected {
				t.Errorf("isColorEnabled(%s) = %v, expected %v", test.output.Name(), actual, test.expected)
			}
		})
	}
}

// loadGeminiArguments returns the server's arguments from the manifest of the Gemini CLI
// extension, and checks the manifest's version.
func loadGeminiArguments(t *testing.T) string {
	var manifest struct {
		Version    string
		MCPServers map[string]struct{ Args []string }
	}
	data, err := os.ReadFile("gemini/gemini-extension.json")
	requireNoError(t, err)
	requireNoError(t, json.Unmarshal(data, &manifest))
	assertEqual(t, "version of the extension", manifest.Version, releaseVersion)
	return strings.Join(manifest.MCPServers["hashline"].Args, " ")
}

// Gemini CLI loads both the server's instructions and an extension's GEMINI.md.
func TestGeminiExtensionSendsGuideOnce(t *testing.T) {
	files, _ := fs.Glob(os.DirFS("gemini"), "*")
	assertEqual(t, "files of the extension", files, []string{"gemini-extension.json"})
	commandCase{args: loadGeminiArguments(t), stdin: formatRequest(1, "initialize", "{}"), stdout: "hashline_edit"}.runAndCheck(t)
}

func TestGeminiExtensionAppliesGeminiignore(t *testing.T) {
	args := loadGeminiArguments(t)
	setUpProject(t)
	writeFile(t, ".geminiignore", "hidden/\n")
	assertDenied(t, args, []string{"hidden/a"}, []string{"a"})
}
