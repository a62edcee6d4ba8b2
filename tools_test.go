package hashline

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"
)

// FuzzTools sends any arguments to the tools. Whatever they are, the reply is
// valid text within MaxBytes, and a refusal writes nothing.
func FuzzTools(f *testing.F) {
	const content = "import os\nimport sys\n\nfunc f() {\n\tg()\n}\n"
	var hashes []string
	for line := range 3 {
		hashes = append(hashes, string(appendHash(nil, versionedHash(line, tagFromDigest(computeDigest(content))), longHashLength)))
	}
	anchors := strings.NewReplacer("@1", "1#"+hashes[0], "@2", "2#"+hashes[1], "@3", "3#"+hashes[2])
	for _, args := range []string{
		`{"file_path":"f","offset":"2","limit":1,"view":"outline"}`, `{"pattern":"i.*s","context":1,"glob":"*","view":"block","offset":2}`,
		`{"path":"f","edits":[{"op":"replace","pos":"@1","end":"@2","lines":["@1:a","\\tb","}"]}]}`,
		`{"path":"f","edits":"[{\"op\":\"move\",\"anchor\":\"@1\",\"after\":\"EOF\"},{\"old_string\":\"s\\n\",\"new_string\":\"\",\"replace_all\":true}]"}`,
		`{"path":"f","edits":[{"op":"indent","anchor":"@2","end_anchor":"EOF","new_text":" "},{"op":"append","new_text":"}\n\n"}]}`,
		`{"path":"g","edits":{"op":"create","new_text":"\ufeffa\r\n"}}`,
		`{"edits":[{"op":"create","path":"g","new_text":""},{"op":"copy","path":"f","anchor":"@1","end":"@3","after":"BOF","to_file":"g"},{"op":"delete_file","path":"f","anchor":"@1"}]}`,
		`{"edits":[{"glob":"*","old_text":"os","new_text":"\u2019","whole_word":true,"expected_count":1},{"op":"rename_file","path":"f","to_file":"d/g"}]}`,
		`{"op":"undo","id":"ZZZZZZ"}`,
	} {
		args = anchors.Replace(args)
		f.Add([]byte(args))
	}
	f.Fuzz(func(t *testing.T, args []byte) {
		files := newMemFS(map[string]string{"f": content})
		w := must(NewWorkspace(".", Options{FS: files, MaxBytes: 1000, ManyFiles: true}))
		must(w.Read(t.Context(), "f", ReadOptions{}))
		for _, tool := range w.Tools() {
			before := files.snapshot()
			reply := must(tool.Call(t.Context(), args))
			if len(reply.Text) > 1000 || reply.Text == "" || !utf8.ValidString(reply.Text) {
				t.Fatalf("%s replied %q", tool.Name, reply.Text)
			}
			assertEqual(t, strings.HasPrefix(reply.Text, refusalPrefix) || tool.ReadOnly, reply.Refused || tool.ReadOnly)
			assertEqual(t, !maps.Equal(files.snapshot(), before), reply.Batch != nil)
		}
		var e, again Edit
		if json.Unmarshal(args, &e) == nil && e.validate() == nil && !slices.ContainsFunc(e.Lines, hasNUL) {
			mustSucceed(json.Unmarshal(must(json.Marshal(e)), &again))
			assertEqual(t, again, e)
		}
	})
}

func TestSchemasUseCommonSubset(t *testing.T) {
	type schema struct {
		Type, Description string
		Properties        map[string]schema
		Required, Enum    []string
		Items             *schema
	}
	for _, tool := range newTestWorkspace(t, Options{ManyFiles: true}).Tools() {
		var s schema
		d := json.NewDecoder(strings.NewReader(string(tool.Schema)))
		d.DisallowUnknownFields()
		assertErrorIs(t, d.Decode(&s), nil)
		if edits := s.Properties["edits"]; edits.Items != nil {
			assertEqual(t, len(edits.Items.Properties["op"].Enum), len(opFields))
		}
	}
}

func TestJSON(t *testing.T) {
	for e, expected := range map[*Edit]string{
		{Op: OpAppend, Lines: []string{"x"}}:                                                                        `{"op":"append","new_text":"x","verbatim":true}`,
		{Op: OpAppend, Lines: []string{"x"}, Repair: true}:                                                          `{"op":"append","new_text":"x"}`,
		{Op: OpUndo, ID: "ZZZZZZ", Repair: true}:                                                                    `{"op":"undo","id":"ZZZZZZ"}`,
		{Op: OpReplace, Glob: "*", OldText: "a", Lines: []string{"b"}, Count: 2, WholeWord: true, Repair: true}:     `{"op":"replace","old_text":"a","new_text":"b","glob":"*","expected_count":2,"whole_word":true}`,
		{Op: OpCopy, Path: "a", Anchor: Anchor{Line: 1, Hash: "ZZZZ"}, End: EOF, After: BOF, To: "b", Repair: true}: `{"op":"copy","file_path":"a","anchor":"1#ZZZZ","end_anchor":"EOF","after":"BOF","to_file":"b"}`,
	} {
		t.Run(string(e.Op), func(t *testing.T) {
			assertEqual(t, string(must(json.Marshal(e))), expected)
			var decoded Edit
			mustSucceed(json.Unmarshal([]byte(expected), &decoded))
			assertEqual(t, decoded, *e)
		})
	}
	assertErrorIs(t, json.Unmarshal([]byte(`{"op":"delete","anchor":"2"}`), new(Edit)), ErrInvalid)

	s := newTestWorkspace(t, Options{PlainHashes: true})
	s.writeFile("f", "import os\n")
	const line = `"Anchor":{"Line":1,"Hash":"ZTVK"},"Text":"import os"`
	page := must(s.Read(t.Context(), "f", ReadOptions{}))
	assertEqual(t, filepath.Base(page.Path), "f")
	page.Path = "f"
	assertEqual(t, string(must(json.Marshal(page))), `{"Path":"f","Total":1,"Next":0,"Lines":[{`+line+`}]}`)
	assertContains(t, string(must(json.Marshal(must(s.Grep(t.Context(), "os", GrepOptions{}))))), `{"Files":[{"Path":"f","Rows":[{"Mark":62,`+line+`}]}],"Matches":1,`)
}

func TestUnmarshalNullLeavesEditUnchanged(t *testing.T) {
	edits := struct{ Edit Edit }{appendEdit("x")}
	assertErrorIs(t, json.Unmarshal([]byte(`{"Edit": null}`), &edits), nil)
	assertEqual(t, edits.Edit, appendEdit("x"))
}

func TestMarshalRejectsInvalidUTF8(t *testing.T) {
	for name, e := range map[string]Edit{
		"Lines": appendEdit("\xe9"), "OldText": substringEdit(Anchor{}, "\xe9", "e"), "Path": inFile("\xe9", appendEdit("e")),
	} {
		t.Run(name, func(t *testing.T) { assertErrorIs(t, discardValue(json.Marshal(e)), ErrInvalid) })
	}
}

// applyToContent returns what e writes to a file that has content, or "refused".
func applyToContent(t *testing.T, content string, e Edit) string {
	files := newMemFS(map[string]string{"f": content})
	w, name := must(NewWorkspace(".", Options{FS: files, PlainHashes: true})), "f"
	must(w.Read(t.Context(), name, ReadOptions{}))
	if e.Op == OpCreate {
		name = "new"
	}
	if _, err := w.Apply(t.Context(), name, e); err != nil {
		return "refused"
	}
	return files.readFile(name)
}

func TestNewlinesInLinesSurviveJSON(t *testing.T) {
	first, blank := Anchor{Line: 1, Hash: Hash(1, "a")}, Anchor{Line: 2, Hash: Hash(2, "")}
	for name, test := range map[string]struct {
		edit     Edit
		expected string
	}{
		"text of a substring":       {substringEdit(Anchor{}, "a\n", "x\n"), "x\n\nb\n"},
		"added by a substring":      {substringEdit(Anchor{}, "a", "x\n"), "x\n\n\nb\n"},
		"terminators of lines":      {replaceEdit(first, "x\n", "y\r\n"), "x\ny\n\nb\n"},
		"blank last line":           {replaceEdit(first, "x\n\n"), "x\n\n\nb\n"},
		"blank line kept by Repair": {asModelEdit(replaceRange(first, blank, "x\n")), "x\n\nb\n"},
	} {
		t.Run(name, func(t *testing.T) {
			var decoded Edit
			mustSucceed(json.Unmarshal(must(json.Marshal(test.edit)), &decoded))
			assertEqual(t, applyToContent(t, "a\n\nb\n", test.edit), test.expected)
			assertEqual(t, applyToContent(t, "a\n\nb\n", decoded), test.expected)
		})
	}
}

// FuzzEditRoundTrip checks that an Edit writes the same bytes before and after a
// JSON round trip.
func FuzzEditRoundTrip(f *testing.F) {
	rng := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		f.Add(randomBytes(rng, 24))
	}
	lines := []string{"a", "", " b a", "", "c"}
	f.Fuzz(func(t *testing.T, data []byte) {
		choices := (*choiceReader)(&data)
		chooseAnchor := func() Anchor {
			i := choices.intN(len(lines))
			return Anchor{Line: i + 1, Hash: Hash(i+1, lines[i])}
		}
		e := Edit{Op: chooseOne(choices, OpReplace, OpReplace, OpReplace, OpAppend, OpPrepend, OpCreate, OpIndent), Repair: chooseOne(choices, false, true)}
		if e.Op != OpCreate {
			e.Anchor = chooseOne(choices, chooseAnchor(), chooseAnchor(), Anchor{})
		}
		if e.Op == OpReplace || e.Op == OpIndent {
			e.End, e.OldText = chooseOne(choices, Anchor{}, chooseAnchor()), chooseOne(choices, "", "", " ", "a\n", "\nc")
		}
		for range choices.intN(4) {
			var element string
			for range choices.intN(4) {
				element += chooseOne(choices, "x", " ", "\n", "\n", "\r", "é")
			}
			e.Lines = append(e.Lines, element)
		}
		encoded, written := must(json.Marshal(e)), "refused"
		var decoded Edit
		if json.Unmarshal(encoded, &decoded) == nil {
			written = applyToContent(t, strings.Join(lines, "\n")+"\n", decoded)
		}
		if expected := applyToContent(t, strings.Join(lines, "\n")+"\n", e); written != expected {
			t.Errorf("%s, from Lines %q, wrote %q, expected %q", encoded, e.Lines, written, expected)
		}
	})
}

func TestToolDescriptionSize(t *testing.T) {
	for _, sparse := range []bool{false, true} {
		s := newTestWorkspace(t, Options{ManyFiles: true, SparseAnchors: sparse})
		size := len(s.Guide())
		for _, tool := range s.Tools() {
			size += len(tool.Description) + len(tool.Schema)
			assertLess(t, len(tool.Description), 1000)
		}
		t.Log(size, "bytes")
		assertLess(t, size, 4400) // the server adds a sentence
		assertEqual(t, strings.Contains(s.Guide()+s.Tools()[0].Description, "LINE#HASH>"), sparse)
	}
}

func TestRepliesHaveTypedResults(t *testing.T) {
	s := newTestWorkspace(t, Options{})
	path := s.writeFile("f", "a\nb\n")
	read, grep := s.callTool("read", `{"file_path":"f"}`), s.callTool("grep", `{"pattern":"b"}`)
	assertEqual(t, read.Read.Path, path)
	assertEqual(t, grep.Grep.Files[0].Rows()[0].Line, read.Read.Lines()[1])
	assertEqual(t, s.callTool("read", `{"file_path":"."}`).Read.Path, s.root)
}

// TestAdviceSucceeds checks that a call succeeds if it follows the advice in a refusal exactly.
func TestAdviceSucceeds(t *testing.T) {
	extractAdvice := func(s *testWorkspace, reply Reply, pattern string) string {
		s.t.Helper()
		found := regexp.MustCompile(pattern).FindStringSubmatch(reply.Text)
		if found == nil || !reply.Refused {
			s.t.Fatalf("no refusal with %s:\n%s", pattern, reply.Text)
		}
		return found[len(found)-1]
	}
	edit := func(s *testWorkspace, format string, values ...any) Reply {
		return s.callTool("edit", `{"path":"f","edits":`+format+`}`, values...)
	}
	for name, c := range map[string]struct {
		file, expected string
		followAdvice   func(s *testWorkspace) Reply
	}{
		"line number without hash": {"a\nb\n", "a\nB\n", func(s *testWorkspace) Reply {
			return edit(s, `{"op":"replace","anchor":"%s","new_text":"B"}`, extractAdvice(s, edit(s, `{"op":"replace","anchor":2,"new_text":"B"}`), `(2#\w+):b`))
		}},
		"non-ASCII quote replaced": {"a = 'l’eau'\n", "b = 'l’eau'\n", func(s *testWorkspace) Reply {
			extractAdvice(s, edit(s, `{"op":"replace","anchor":"%s","new_text":"b = 'l'eau'"}`, s.readAnchor(1)), `U\+2019.*old_text`)
			return edit(s, `{"anchor":"%s","old_text":"a =","new_text":"b ="}`, s.readAnchor(1))
		}},
		"non-ASCII quote replaced intentionally": {"a = 'l’eau'\n", "b = 'l'eau'\n", func(s *testWorkspace) Reply {
			const args = `{"op":"replace","anchor":"%s","new_text":"b = 'l'eau'"%s}`
			return edit(s, args, s.readAnchor(1), `,"`+extractAdvice(s, edit(s, args, s.readAnchor(1), ""), `set (\w+)`)+`":true`)
		}},
		"confusable character": {"x\nprice\u00a0: 5\n", "x\ncost\n", func(s *testWorkspace) Reply {
			const args = `{"old_text":"price%s: 5","new_text":"cost"}`
			return edit(s, args, extractAdvice(s, edit(s, args, " "), `Send it as (\S+)\.`))
		}},
		"partial multibyte character": {"A = 1\n\x83\x41\n", "B = 1\n\x83\x41\n", func(s *testWorkspace) Reply {
			const args = `{"old_text":"A","new_text":"B","replace_all":true,"anchor":"%s"}`
			return edit(s, args, extractAdvice(s, edit(s, args, ""), `(?s)Anchor the edit to other lines.*\n(1#\w+)`))
		}},
		"a NUL": {strings.Repeat("x", 100) + "\x00a\n", strings.Repeat("x", 100) + "\x00b\n", func(s *testWorkspace) Reply {
			extractAdvice(s, edit(s, `{"op":"replace","anchor":"%s","new_text":"b"}`, s.readAnchor(1)), `NUL.*old_text`)
			return edit(s, `{"old_text":"a","new_text":"b"}`)
		}},
		"missing expected_count": {"a a\n", "b b\n", func(s *testWorkspace) Reply {
			const args = `{"edits":{"glob":"f","old_text":"a","new_text":"b","expected_count":%s}}`
			return s.callTool("edit", args, extractAdvice(s, s.callTool("edit", args, "null"), `expected_count (\d+)`))
		}},
		"repeated call": {"a\n", "a\nx\nx\n", func(s *testWorkspace) Reply {
			const args = `{"op":"append","anchor":"%s","new_text":"x"}`
			edit(s, args, "")
			return edit(s, args, extractAdvice(s, edit(s, args, ""), `(2#\w+):x`))
		}},
		"similar path": {"a\n", "a\n", func(s *testWorkspace) Reply {
			s.writeFile("9.41\u202fAM.txt", "x\n")
			return s.callTool("read", `{"path":%s}`, extractAdvice(s, s.callTool("read", `{"path":"9.41 AM.txt"}`), `you mean (".*")`))
		}},
		"path with markup": {"a\n", "a\n", func(s *testWorkspace) Reply {
			const args = `{"path":%s,"edits":{"op":"create","new_text":"x"}}`
			s.writeFile("src/a.go", "")
			for i, name := range []string{"@src/N", "`src/N`", "src/N\n", "src/N:12", "file://" + filepath.ToSlash(s.root) + "/src/N"} {
				name = strings.Replace(name, "src/N", fmt.Sprint("src/", i), 1)
				s.callTool("edit", args, quoteJSON(extractAdvice(s, s.callTool("edit", args, quoteJSON(name)), `probably mean (.*)\. To`)))
				assertEqual(s.t, s.readFile(fmt.Sprint("src/", i)), "x\n")
			}
			extractAdvice(s, s.callTool("edit", args, `"$PWD/n"`), `begin the path with \./`)
			return s.callTool("edit", args, `"./$PWD/n"`)
		}},
		"truncated line": {strings.Repeat("x", 40_000) + "end\n", strings.Repeat("x", 40_000) + "end\n", func(s *testWorkspace) Reply {
			assertContains(s.t, s.callTool("read", `{"path":"f","limit":1}`).Text, "grep for text in it")
			reply := s.callTool("grep", `{"pattern":"end"}`)
			assertContains(s.t, reply.Text, "xend")
			return reply
		}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newTestWorkspace(t, Options{ManyFiles: true})
			s.writeFile("f", c.file)
			assertErrorIs(t, c.followAdvice(s).Err, nil)
			assertEqual(t, s.readFile("f"), c.expected)
		})
	}
}
