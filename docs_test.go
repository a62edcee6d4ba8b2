package hashline

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// findCodeBlocks returns the fenced code blocks tagged with language in the Markdown file at path.
func findCodeBlocks(path, language string) []string {
	blocks := strings.Split(strings.ReplaceAll(string(must(os.ReadFile(path))), "\r", ""), "```"+language+"\n")[1:]
	for i := range blocks {
		blocks[i], _, _ = strings.Cut(blocks[i], "```")
	}
	return blocks
}

// runProgram builds source against this package, runs it in a temporary directory with stdin
// as its input, and returns its standard output.
func runProgram(t *testing.T, source, stdin string) string {
	if _, err := exec.LookPath("go"); err != nil {
		t.Skip("go is not in PATH")
	}
	s := newTestWorkspace(t, Options{})
	buildCmd := exec.Command("go", "build", "-o", s.path("program.exe"), s.writeFile("main.go", source))
	if out, err := buildCmd.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	runCmd := exec.Command(s.path("program.exe"))
	runCmd.Dir, runCmd.Stdin = t.TempDir(), strings.NewReader(stdin)
	return string(must(runCmd.Output()))
}

func TestReadmeShowsWhatTheQuickStartPrints(t *testing.T) {
	editIDPattern := regexp.MustCompile(`(Edit|Undo|edit) [A-Z]{6}`)
	out := runProgram(t, string(must(os.ReadFile(filepath.Join("examples", "quickstart", "main.go")))), "")
	assertEqual(t, editIDPattern.ReplaceAllString(out, "$1"), editIDPattern.ReplaceAllString(findCodeBlocks("README.md", "text")[0], "$1"))
}

// readmeProgram is the program around the README's snippets.
const readmeProgram = `package main

import ("context"; "encoding/json"; "fmt"; "log"; "os"; "github.com/hashline-go/hashline")

type framework struct{ SystemPrompt string }

func (framework) AddTool(name, _ string, _ json.RawMessage, _ func(context.Context, json.RawMessage) (string, error)) {
	fmt.Println(name)
}

func main() {
	ctx, agent := context.Background(), framework{}
	os.WriteFile("hello.py", []byte("def hello():\n    return 'world'\n"), 0o666)
	%s
	content, _ := os.ReadFile("hello.py")
	os.Stdout.Write(content)
}`

func TestProgramsInTheManualRun(t *testing.T) {
	snippets := strings.Join(findCodeBlocks("README.md", "go"), "")
	assertEqual(t, runProgram(t, fmt.Sprintf(readmeProgram, snippets), ""), "hashline_read\nhashline_edit\nhashline_grep\ndef hello():\n    return 'there'\n")
	out := runProgram(t, findCodeBlocks("docs/embedding.md", "go")[0], findCodeBlocks("docs/embedding.md", "json")[0])
	assertContains(t, out, "the user declined\n--- /dev/null\n+++ b/a.go\n@@ -0,0 +1,3 @@\n+package a\n+\n+var x = 1\n")
}
