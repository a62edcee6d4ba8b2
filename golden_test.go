package hashline

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

var update = flag.Bool("update", false, "rewrite the golden files")

// TestGolden runs each script in testdata. A script is a header comment followed by sections:
//
//	-- file NAME --             writes the file NAME as an external change
//	-- forget --                clears the recorded anchors
//	-- read --, edit, grep      calls that tool with the section's JSON arguments
//	-- reply --                 the expected reply; written by -update
//	-- result NAME --           the expected content of NAME; written by -update
//	-- unified --               the last change as a unified diff; written by -update
//
// In arguments, @5 expands to the first anchor displayed for line 5, @@5 to the latest,
// and @0 to the ID of the last edit. escapeMarkers lists the escapes for invisible bytes.
func TestGolden(t *testing.T) {
	for _, path := range must(filepath.Glob("testdata/*.txt")) {
		t.Run(filepath.Base(path), func(t *testing.T) {
			if strings.Contains(path, "case_sensitive") && isCaseInsensitive(t) {
				t.Skip("the file system is case-insensitive")
			}
			script := string(must(os.ReadFile(path)))
			opts := Options{ManyFiles: true, SparseAnchors: strings.Contains(path, "sparse")}
			if strings.Contains(path, "diff") {
				opts.DiffContext = 5
			}
			assertGolden(t, path, runScript(newTestWorkspace(t, opts), script))
			// Repeat with LedgerDir set, so that each call loads the history that the previous call saved.
			opts.LedgerDir = t.TempDir()
			assertEqual(t, runScript(newTestWorkspace(t, opts), script), string(must(os.ReadFile(path))))
		})
	}
}

func isCaseInsensitive(t *testing.T) bool {
	s := newTestWorkspace(t, Options{})
	s.writeFile("f", "")
	return pathExists(s.path("F"))
}

func assertGolden(t *testing.T, path, got string) {
	t.Helper()
	if *update {
		mustSucceed(os.WriteFile(path, []byte(got), 0o666))
	}
	assertEqual(t, got, string(must(os.ReadFile(path))))
}

var (
	escapeMarkers = []string{"\r", "<CR>", bomUTF8, "<BOM>", "\xe9", "<E9>", "\x00", "<NUL>", strings.Repeat("x", 1000), "<1000x>", strings.Repeat("x", 997), "<997x>"}
	sectionHeader = regexp.MustCompile(`(?m)^-- (\w+) ?(.*) --\n`)
	anchoredRow   = regexp.MustCompile(`(?m)^[+> ]?((\d+)#[A-Z]+):`)
)

func escapeInvisible(s string) string {
	if s != "" && !strings.HasSuffix(s, "\n") {
		s += "<no newline>\n"
	}
	return strings.NewReplacer(escapeMarkers...).Replace(s)
}

func unescapeInvisible(s string) string {
	for i := 0; i < len(escapeMarkers); i += 2 {
		s = strings.ReplaceAll(s, escapeMarkers[i+1], escapeMarkers[i])
	}
	return strings.TrimSuffix(s, "<no newline>\n")
}

// runScript runs script in s, and returns script with its reply, result and unified sections regenerated.
func runScript(s *testWorkspace, script string) string {
	headers, bodies := sectionHeader.FindAllStringSubmatch(script, -1), sectionHeader.Split(script, -1)
	out, anchors := bodies[0], map[string]string{}
	var lastBatch *Batch
	for i, header := range headers {
		kind, name, body := header[1], header[2], bodies[i+1]
		switch kind {
		case "reply":
			continue
		case "file":
			s.writeFile(name, unescapeInvisible(body))
		case "forget":
			clear(anchors)
		case "result":
			body = "<no file>\n"
			if pathExists(s.path(name)) {
				body = escapeInvisible(s.readFile(name))
			}
		case "unified":
			body = escapeInvisible(lastBatch.Unified())
		default:
			args := regexp.MustCompile(`@+\d+`).ReplaceAllStringFunc(unescapeInvisible(body), func(ref string) string { return anchors[ref] })
			reply := must(s.Tools()[map[string]int{"read": 0, "edit": 1, "grep": 2}[kind]].Call(s.t.Context(), []byte(args)))
			for _, row := range anchoredRow.FindAllStringSubmatch(reply.Text, -1) {
				if anchors["@@"+row[2]] = row[1]; anchors["@"+row[2]] == "" {
					anchors["@"+row[2]] = row[1]
				}
			}
			lastBatch = reply.Batch
			if lastBatch != nil {
				reply.Text = strings.Replace(reply.Text, "undid edit "+anchors["@0"], "undid edit ID", 1)
				anchors["@0"] = lastBatch.ID
				reply.Text = strings.Replace(reply.Text, lastBatch.ID, "ID", 1)
			}
			body += fmt.Sprintf("-- reply%s --\n%s", map[bool]string{true: " refused"}[reply.Refused],
				escapeInvisible(strings.ReplaceAll(reply.Text, s.root, "ROOT")+"\n"))
		}
		out += header[0] + body
	}
	return out
}
