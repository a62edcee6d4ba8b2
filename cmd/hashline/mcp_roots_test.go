package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"
)

const (
	anyLabel          = `"call"`
	editRefusalPrefix = "error: Nothing was written"
)

func TestClientSwitchesToWorktreeAndBack(t *testing.T) {
	forEachProtocol(t, func(t *testing.T, call callFunc) {
		const worktree = "trees/w 1%é"
		writeFile(t, "f", "main\n")
		writeFile(t, worktree+"/f", "worktree\n")
		withServer(t, newTestOpener(t, accessPolicy{}), nil, func(c *testClient) {
			reply := c.popReply(call.withRoots(c, "hashline_read", `{"file_path":"f"}`, "."))
			anchor := regexp.MustCompile(`1#[A-Z]+`).FindString(reply)
			call.withRoots(c, "hashline_edit", `{"file_path":"f","edits":[{"op":"append","new_text":"added"}]}`, worktree)
			writeFile(t, "f", "external\nmain\n") // only the first workspace's ledger can relocate the anchor
			call.withRoots(c, "hashline_edit", `{"file_path":"f","edits":[{"op":"replace","anchor":"`+anchor+`","new_text":"replaced"}]}`, ".")
		})
		for path, expected := range map[string]string{"f": "external\nreplaced\n", worktree + "/f": "worktree\nadded\n"} {
			content, _ := os.ReadFile(path)
			assertEqual(t, "content of "+path, string(content), expected)
		}
	})
}

func TestAdditionalRootsAreAllowed(t *testing.T) {
	forEachProtocol(t, func(t *testing.T, call callFunc) {
		extraRoot := t.TempDir()
		writeFile(t, filepath.Join(extraRoot, "g"), "text\n")
		args := fmt.Sprintf(`{"file_path":%q}`, filepath.Join(extraRoot, "g"))
		withServer(t, newTestOpener(t, accessPolicy{}), nil, func(c *testClient) {
			c.assertReply(call.withRoots(c, "hashline_read", args, ".", "missing", "f", extraRoot), "1#")
			c.assertReply(call.withRoots(c, "hashline_read", args, "."), "error")
		})
	})
}

func TestBaseDirectory(t *testing.T) {
	for _, test := range []struct {
		name  string
		lists string // the client's roots for each call, separated by commas
		bases string // the expected base name of each call's base directory; "error" for a refusal
	}{
		{"working directory", "., a", ". a"},
		{"symlink to the working directory", "link, a", ". a"},
		{"symlink to a subdirectory", "../link", "link"},
		{"working directory among others", "../other ., .. . a, missing .", ". . ."},
		{"subdirectory", "b", "b"},
		{"parent directory", "..", "."},
		{"worktree outside the working directory", "../elsewhere", "."},
		{"no roots", "", "."},
		{"subdirectory after no roots", ", b", ". b"},
		{"subdirectory after an unrelated root", "../other, b", ". b"},
		{"added root", "b, a b, ../other a b trees/w", "b b b"},
		{"replaced base", ". a, a b, a ../other", ". b other"},
		{"worktree among new roots", "a trees/w", "w"},
		{"subdirectory among new roots", "../other b", "b"},
		{"equivalent roots", "a b", "a"},
		{"removed base", "b, a b, a", "b b a"},
		{"missing subdirectory", "missing", "error"},
		{"missing base", ". a, a missing, a missing, a .", ". error error ."},
	} {
		for _, isReversed := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s/reversed=%v", test.name, isReversed), func(t *testing.T) {
				t.Chdir(t.TempDir())
				for _, path := range []string{"p/a/f", "p/b/f", "p/trees/w/.git", "other/f", "elsewhere/.git"} {
					writeFile(t, path, "")
				}
				t.Chdir("p")
				if err := errors.Join(makeSymlink(".", "link"), makeSymlink("p/b", "../link")); err != nil && strings.Contains(test.lists, "link") {
					t.Skip(err)
				}
				for _, call := range []callFunc{callWithHandshake, callStateless} {
					withServer(t, nil, nil, func(c *testClient) {
						var bases []string
						for list := range strings.SplitSeq(test.lists, ",") {
							roots := strings.Fields(list)
							if isReversed {
								slices.Reverse(roots)
							}
							base, _, _ := strings.Cut(c.popReply(call.withRoots(c, "read", anyLabel, roots...)), ":")
							bases = append(bases, base)
						}
						assertEqual(c.t, "base directories", bases, strings.Fields(test.bases))
					})
				}
			})
		}
	}
}

func TestRootsInsideWorkingDirectoryConfine(t *testing.T) {
	forEachProtocol(t, func(t *testing.T, call callFunc) {
		for _, path := range []string{"a/f", "b/f", "c/f"} {
			writeFile(t, path, "text\n")
		}
		withServer(t, newTestOpener(t, accessPolicy{}), nil, func(c *testClient) {
			for path, expected := range map[string]string{"a/f": "1#", "b/f": "1#", "c/f": "error", "f": "error"} {
				c.assertReply(call.withRoots(c, "hashline_read", fmt.Sprintf(`{"file_path":%q}`, resolvePath(path)), "a", "b"), expected)
			}
		})
	})
}

func TestFileSystemRootIsNotADefault(t *testing.T) {
	forEachProtocol(t, func(t *testing.T, call callFunc) {
		project := resolvePath(".")
		t.Chdir(filepath.VolumeName(project) + string(filepath.Separator))
		commandCase{args: "mcp", stdin: formatRead(filepath.Join(project, "f")), stdout: "with --root"}.runAndCheck(t)
		commandCase{args: "mcp --root .", stdin: formatRead(filepath.Join(project, "f")), stdout: ":import os"}.runAndCheck(t)
		withServer(t, nil, nil, func(c *testClient) {
			c.assertReply(call.withRoots(c, "read", anyLabel), "error: "+errNoDefaultRoot.Error())
			c.assertReply(call(c, "edit", anyLabel).sendRoots(""), editRefusalPrefix)
			c.assertReply(call.withRoots(c, "read", anyLabel, project), filepath.Base(project))
		})
	})
}

func TestRootFlagOverridesClientRoots(t *testing.T) {
	forEachProtocol(t, func(t *testing.T, call callFunc) {
		withServer(t, nil, []string{"."}, func(c *testClient) {
			c.assertReply(call(c, "edit", anyLabel).id, ".")
		})
	})
}

func TestNoRootsRequestWithoutCapability(t *testing.T) {
	withServer(t, nil, nil, func(c *testClient) {
		c.sendRequest("initialize", `{"capabilities":{"sampling":{}}}`)
		c.assertReply(c.startCall("edit", "call"), ".")
		c.assertReply(c.sendRequest("tools/call", `{"name":"edit",`+formatStatelessMeta("{}")+`}`), ".")
	})
}

func TestUnusableClientRootsRefuseCall(t *testing.T) {
	withFakeTools(t, func(c *testClient, call callFunc) {
		call.withRoots(c, "read", `"first"`, ".")
		for _, result := range []string{
			"", "null", "7", "{}", `{"roots":[]}`, `{"roots":[{"uri":7}]}`, `{"roots":[{"uri":"file:."}]}`,
			`{"roots":[{"uri":"other:///"}]}`, formatRoots("missing"), formatRoots("f"),
		} {
			c.assertReply(call(c, "edit", anyLabel).sendRoots(result), editRefusalPrefix)
			c.assertReply(call(c, "read", anyLabel).sendRoots(result), "error: the client")
		}
		call.withRoots(c, "edit", `"last"`, ".")
		c.assertStarted("first", "last")
	})
}

func TestErrorResponseKeepsRootsStateUnknown(t *testing.T) {
	withFakeTools(t, func(c *testClient, call callFunc) {
		writeFile(c.t, "w/f", "")
		c.assertReply(call(c, "edit", anyLabel).sendRoots(""), ".")
		c.assertReply(call.withRoots(c, "edit", anyLabel, "."), ".")
		c.assertReply(call.withRoots(c, "edit", anyLabel, "w"), "w")
	})
}

func TestRootsRequestTimeout(t *testing.T) {
	withServer(t, nil, nil, func(c *testClient) {
		first := callWithHandshake(c, "edit", anyLabel)
		c.assertReply(first.id, noResponse)
		time.Sleep(rootsTimeout)
		c.assertReply(first.id, ".")
		c.assertReply(callWithHandshake(c, "edit", anyLabel).id, ".") // no roots/list request, so no delay

		first.sendRoots(formatRoots(".")) // a late response still selects rootsFromClient
		timedOut := callWithHandshake(c, "edit", anyLabel)
		time.Sleep(rootsTimeout)
		c.assertReply(timedOut.id, editRefusalPrefix)
		c.assertReply(callWithHandshake(c, "edit", anyLabel).sendRoots(formatRoots(".")), ".")
	})
}

func TestEOFWhileCallsWaitForRoots(t *testing.T) {
	withFakeTools(t, func(c *testClient, call callFunc) {
		call.withRoots(c, "read", `"first"`, ".")
		call(c, "edit", `"pending"`)
		lastID := call.withRoots(c, "edit", `"last"`, ".")
		c.input.Close()
		c.assertReply(lastID, ".")
		c.assertStarted("first", "last")
		assertEqual(c.t, "closed workspaces", c.tools.closed.drain(), []string{"."})
	})
}

func TestStatRootURIAcceptsUnencodedPath(t *testing.T) {
	setUpProject(t)
	resolver, _ := newRootsResolver(nil)
	for _, name := range []string{"a b", "100%", "a%20c", "c#"} {
		t.Run(name, func(t *testing.T) {
			writeFile(t, name+"/f", "")
			path, _ := filepath.Abs(name)
			dir := resolver.statRootURI("file://" + path)
			assertEqual(t, "root path", dir.path, path)
		})
	}
}

func TestParseFileURI(t *testing.T) {
	for _, test := range []struct{ uri, unixPath, windowsPath string }{
		{"file:///a/b", "/a/b", "/a/b"},
		{"FILE:/a/b", "/a/b", "/a/b"},
		{"file://localhost/a", "/a", "/a"},
		{"file:///c:/a", "/c:/a", "c:/a"},
		{"file://localhost/C:/a", "/C:/a", "C:/a"},
		{`file://C:\a\b`, "", "C:/a/b"},
		{"file://host/share/a", "", "//host/share/a"},
		{"file:////host/share/a", "", "//host/share/a"},
		{"other:///a", "", ""},
		{"/a", "", ""},
	} {
		t.Run(test.uri, func(t *testing.T) {
			assertEqual(t, "Unix path", parseFileURI(test.uri, false), test.unixPath)
			assertEqual(t, "Windows path", parseFileURI(test.uri, true), test.windowsPath)
		})
	}
}
