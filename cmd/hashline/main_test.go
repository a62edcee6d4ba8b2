package main

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/hashline-go/hashline"
)

// setUpProject changes to a new directory that contains the file f, and points the
// cache and temp directories at new directories.
func setUpProject(t testing.TB) {
	t.Chdir(t.TempDir())
	for _, name := range []string{"HOME", "XDG_CACHE_HOME", "LocalAppData"} {
		t.Setenv(name, t.TempDir())
	}
	t.Setenv("HASHLINE_LEDGER", "")
	t.Setenv("TMPDIR", t.TempDir())
	t.Setenv("TMP", t.TempDir())
	if err := os.WriteFile("f", []byte("import os\nimport sys\n"), 0o666); err != nil {
		t.Fatal(err)
	}
}

// writeFile writes a file, and creates its parent directories.
func writeFile(t *testing.T, name, content string) {
	t.Helper()
	err := os.MkdirAll(filepath.Dir(name), 0o777)
	if err == nil {
		err = os.WriteFile(name, []byte(content), 0o666)
	}
	if err != nil {
		t.Fatal(err)
	}
}

// makeSymlink creates a symbolic link and verifies that it exists, because Wine reports
// success without creating one.
func makeSymlink(target, name string) error {
	err := os.Symlink(target, name)
	if err == nil {
		_, err = os.Lstat(name)
	}
	return err
}

func assertEqual[T any](t *testing.T, subject string, actual, expected T) {
	t.Helper()
	if diff := cmp.Diff(expected, actual, cmpopts.EquateEmpty()); diff != "" {
		t.Fatalf("%s (-expected +actual):\n%s", subject, diff)
	}
}

// A commandCase is an invocation of the program and its expected result.
type commandCase struct {
	args           string // split at spaces
	stdin          string
	status         int
	stdout, stderr string // expected substrings; "" requires empty output
}

func (c commandCase) runAndCheck(t *testing.T) {
	t.Helper()
	var stdout, stderr strings.Builder
	status := run(strings.Fields(c.args), strings.NewReader(c.stdin), &stdout, &stderr)
	if status != c.status || !matchesOutput(stdout.String(), c.stdout) || !matchesOutput(stderr.String(), c.stderr) {
		t.Errorf("hashline %s:\nstatus %d, expected %d\nstdout %q, expected %q\nstderr %q, expected %q",
			c.args, status, c.status, &stdout, c.stdout, &stderr, c.stderr)
	}
}

// runSuccessfully runs the program, requires exit status 0, and returns its stdout.
func runSuccessfully(t *testing.T, args, stdin string) string {
	t.Helper()
	var stdout, stderr strings.Builder
	if status := run(strings.Fields(args), strings.NewReader(stdin), &stdout, &stderr); status != 0 {
		t.Fatalf("hashline %s: status %d, expected 0; output: %s%s", args, status, &stdout, &stderr)
	}
	return stdout.String()
}

func matchesOutput(output, substring string) bool {
	if substring == "" {
		return output == ""
	}
	return strings.Contains(output, substring)
}

// readFirstAnchor runs the program with args, and returns the first anchor in its output.
func readFirstAnchor(t *testing.T, args string) string {
	var out strings.Builder
	run(strings.Fields(args), nil, &out, &out)
	firstLine, _, _ := strings.Cut(out.String(), "\n")
	anchor, err := hashline.ParseAnchor(firstLine)
	if err != nil {
		t.Fatalf("hashline %s: %v; output: %s", args, err, &out)
	}
	return anchor.String()
}

func formatDeleteEdit(anchor string) string { return `[{"op":"delete","anchor":"` + anchor + `"}]` }

func TestFormatVersion(t *testing.T) {
	for moduleVersion, expected := range map[string]string{
		"":                                   releaseVersion,
		"(devel)":                            releaseVersion,
		"v0.0.0-20270109003238-96a0a17b2c3d": releaseVersion,
		"v0.2.1-0.20270109003238-96a0a17b2c3d+dirty": releaseVersion,
		"v1.2.3":      "1.2.3",
		"v1.0.0-rc.1": "1.0.0-rc.1",
	} {
		assertEqual(t, "version for "+moduleVersion, formatVersion(moduleVersion), expected)
	}
}

func TestLedgerFallsBackToTempDir(t *testing.T) {
	for _, variable := range []string{"HASHLINE_LEDGER", "XDG_CACHE_HOME"} {
		t.Run(variable, func(t *testing.T) {
			setUpProject(t)
			ledgerPath, _ := filepath.Abs("regular file")
			writeFile(t, ledgerPath, "")
			t.Setenv(variable, ledgerPath)
			anchor := readFirstAnchor(t, "read f")
			writeFile(t, "f", "external\nimport os\nimport sys\n")
			os.Remove(ledgerPath) // the path is usable, but only the fallback ledger has recorded the read
			commandCase{args: "edit f --edits " + formatDeleteEdit(anchor), stdout: "Edit applied"}.runAndCheck(t)
		})
	}
}

func TestUnwritableFallbackLedgerIsAnError(t *testing.T) {
	setUpProject(t)
	for _, variable := range []string{"HASHLINE_LEDGER", "TMPDIR", "TMP"} {
		t.Setenv(variable, "f")
	}
	commandCase{args: "edit f --edits " + formatDeleteEdit("1#ZZZZ"), status: 2, stderr: "cannot store the ledger"}.runAndCheck(t)
}

func requireNoError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A benchCall is one tool call, both as a command line and as a tools/call request.
// ITERATION in edits is replaced by the iteration number, so that the edit is not
// refused as a duplicate.
type benchCall struct {
	name, command, tool, arguments, edits string
}

var benchCalls = []benchCall{
	{"read", "read f.go", "read", `"file_path":"f.go"`, ""},
	{"outline", "read f.go --view outline", "read", `"file_path":"f.go","view":"outline"`, ""},
	{"block", "read f.go --view block --offset 99", "read", `"file_path":"f.go","view":"block","offset":99`, ""},
	{"grep", "grep -F [19] f.go", "grep", `"pattern":"[19]","literal":true,"path":"f.go"`, ""},
	{"edit", "edit f.go --edits-stdin", "edit", `"file_path":"f.go","edits":`, `[{"op":"append","new_text":"// ITERATION"}]`},
	{"old-text", "edit f.go --edits-stdin", "edit", `"file_path":"f.go","edits":`, `[{"old_text":"value[19]","new_text":"value[19] + ITERATION"}]`},
	{"edit-two", "edit --edits-stdin", "edit", `"edits":`,
		`[{"file_path":"f.go","op":"append","new_text":"// ITERATION"},{"file_path":"g.go","op":"append","new_text":"// ITERATION"}]`},
}

func (c benchCall) formatEdits(iteration int) string {
	return strings.ReplaceAll(c.edits, "ITERATION", fmt.Sprint(iteration))
}

func writeBenchFiles(b *testing.B, lineCount int) {
	var content strings.Builder
	content.WriteString("package p\n")
	for i := range lineCount / 5 {
		fmt.Fprintf(&content, "\n// add%d adds one of the values.\nfunc add%d(total int) int {\n\treturn add(total, value[%d])\n}\n", i, i, i)
	}
	for _, name := range []string{"f.go", "g.go"} {
		requireNoError(b, os.WriteFile(name, []byte(content.String()), 0o666))
	}
}

// BenchmarkCalls times each tool in a new process, relative to an empty Go program, and
// in a running server. Set TMPDIR to a RAM disk to exclude the cost of fsync.
func BenchmarkCalls(b *testing.B) {
	binDir := b.TempDir()
	binary, empty := filepath.Join(binDir, "hashline.exe"), filepath.Join(binDir, "empty.exe")
	requireNoError(b, os.WriteFile(empty+".go", []byte("package main\nfunc main() {}\n"), 0o666))
	requireNoError(b, exec.Command("go", "build", "-o", empty, empty+".go").Run())
	requireNoError(b, exec.Command("go", "build", "-o", binary, ".").Run())
	b.Chdir(b.TempDir())
	for _, lineCount := range []int{200, 100_000} {
		for _, call := range benchCalls {
			b.Run(fmt.Sprintf("cli/%s/%d", call.name, lineCount), func(b *testing.B) {
				writeBenchFiles(b, lineCount)
				call.timeCommand(b, binary, empty)
			})
			b.Run(fmt.Sprintf("mcp/%s/%d", call.name, lineCount), func(b *testing.B) {
				writeBenchFiles(b, lineCount)
				call.timeServer(b, binary)
			})
		}
	}
}

// BenchmarkServerStart times the start and stop of a server, with each part of its access policy.
func BenchmarkServerStart(b *testing.B) {
	setUpProject(b)
	var rules strings.Builder
	for i := range 1000 {
		fmt.Fprintf(&rules, "dir%d/*.log\n", i)
	}
	requireNoError(b, os.WriteFile("rules", []byte(rules.String()+"../shared\n"), 0o666))
	for _, args := range []string{"mcp --allow-client-config", "mcp", "mcp --deny-from rules"} {
		b.Run(args, func(b *testing.B) {
			for b.Loop() {
				if status := run(strings.Fields(args), strings.NewReader(""), io.Discard, io.Discard); status != 0 {
					b.Fatalf("status %d, expected 0", status)
				}
			}
		})
	}
}

func (c benchCall) timeCommand(b *testing.B, binary, empty string) {
	args := append(strings.Fields(c.command), "--ledger", b.TempDir())
	var elapsed [2]time.Duration
	for iteration := 0; b.Loop(); iteration++ {
		for i, program := range []string{empty, binary} {
			cmd := exec.Command(program, args...)
			cmd.Stdin, cmd.Stdout = strings.NewReader(c.formatEdits(iteration)), io.Discard
			start := time.Now()
			requireNoError(b, cmd.Run())
			elapsed[i] += time.Since(start)
		}
	}
	b.ReportMetric(float64(elapsed[1].Nanoseconds())/float64(b.N), "ns/op")
	b.ReportMetric(float64(elapsed[1])/float64(elapsed[0]), "x-empty")
}

func (c benchCall) timeServer(b *testing.B, binary string) {
	cmd := exec.Command(binary, "mcp")
	in, _ := cmd.StdinPipe()
	out, _ := cmd.StdoutPipe()
	requireNoError(b, cmd.Start())
	defer cmd.Wait()
	defer in.Close()
	responses := bufio.NewScanner(out)
	for iteration := 0; b.Loop(); iteration++ {
		io.WriteString(in, formatRequest(1, "tools/call", `{"name":"hashline_`+c.tool+`","arguments":{`+c.arguments+c.formatEdits(iteration)+`}}`))
		if !responses.Scan() || strings.Contains(responses.Text(), `"isError":true`) || !strings.Contains(responses.Text(), `"content"`) {
			b.Fatal(responses.Text())
		}
	}
}
