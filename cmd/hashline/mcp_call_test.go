package main

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/hashline-go/hashline"
)

func TestEditsRunInOrderForAnyPathAlias(t *testing.T) {
	setUpProject(t)
	writeFile(t, "log", "start\n")
	absolute, _ := filepath.Abs("log")
	aliases := []string{"log", "./log", absolute}
	input, expected := "", "start\n"
	for n := range 30 {
		input += formatRequest(n, "tools/call", fmt.Sprintf(
			`{"name":"hashline_edit","arguments":{"file_path":%q,"edits":[{"op":"append","new_text":"line %d"}]}}`, aliases[n%3], n))
		expected += fmt.Sprintf("line %d\n", n)
	}
	input += formatRequest(30, "tools/call", `{"name":"hashline_grep","arguments":{"pattern":"line 29"}}`)
	var out strings.Builder
	run([]string{"mcp"}, strings.NewReader(input), &out, &out)

	content, _ := os.ReadFile("log")
	assertEqual(t, "content of log", string(content), expected)
	if _, response, _ := strings.Cut(out.String(), `"id":30,`); !strings.Contains(response, ":line 29") {
		t.Errorf("grep returned %s, expected a match of line 29", response)
	}
}

func TestOnlyReadsRunConcurrently(t *testing.T) {
	for _, test := range []struct {
		first, second string
		secondWaits   bool
	}{
		{"read", "read", false},
		{"read", "edit", true},
		{"edit", "read", true},
		{"edit", "edit", true},
	} {
		t.Run(test.first+" "+test.second, func(t *testing.T) {
			withServer(t, nil, nil, func(c *testClient) {
				c.startCall(test.first, "slow")
				c.assertStarted("slow")
				c.startCall(test.second, "second")
				if test.secondWaits {
					c.assertStarted()
					close(c.tools.release)
				}
				c.assertStarted("second")
			})
		})
	}
}

func TestCancellationPreservesCallOrder(t *testing.T) {
	for _, sequence := range []string{"edit edit edit", "edit edit read", "edit read edit", "read edit edit"} {
		t.Run(sequence, func(t *testing.T) {
			tools := strings.Fields(sequence)
			withServer(t, nil, nil, func(c *testClient) {
				c.startCall(tools[0], "slow")
				cancelledID := c.startCall(tools[1], "cancelled")
				c.startCall(tools[2], "last")
				c.cancelCall(cancelledID)
				c.assertStarted("slow")
				close(c.tools.release)
				c.assertStarted("last")
				c.assertReply(cancelledID, noResponse)
			})
		})
	}
}

func TestRootsRequestsPreserveCallOrder(t *testing.T) {
	withFakeTools(t, func(c *testClient, call callFunc) {
		first := call(c, "edit", `"first"`)
		second := call(c, "edit", `"second"`)
		third := call(c, "read", `"third"`)
		third.sendRoots(formatRoots("."))
		second.sendRoots(formatRoots("."))
		c.assertStarted()
		first.sendRoots(formatRoots("."))
		c.assertStarted("first", "second", "third")
	})
}

func TestCancelCallWaitingForRoots(t *testing.T) {
	withFakeTools(t, func(c *testClient, call callFunc) {
		call.withRoots(c, "edit", `"slow"`, ".")
		cancelled := call(c, "edit", `"cancelled"`)
		call.withRoots(c, "edit", `"last"`, ".")
		c.cancelCall(cancelled.id)
		c.assertStarted("slow")
		close(c.tools.release)
		c.assertStarted("last")
		c.assertReply(cancelled.id, noResponse)
	})
}

func TestQueueTicketExpiresWithoutRetry(t *testing.T) {
	withServer(t, nil, nil, func(c *testClient) {
		late := callStateless(c, "edit", `"late"`)
		callStateless(c, "edit", `"timely"`).sendRoots(formatRoots("."))
		c.assertStarted()
		time.Sleep(rootsTimeout)
		c.assertStarted("timely")
		c.assertReply(late.sendRoots(formatRoots(".")), ".")
	})
}

func TestEditCannotReuseReadTicket(t *testing.T) {
	withServer(t, nil, nil, func(c *testClient) {
		c.startCall("read", "slow")
		readID := c.sendRequest("tools/call", `{"name":"read",`+formatStatelessMeta(`{"roots":{}}`)+`}`)
		c.sendRequest("tools/call", fmt.Sprintf(`{"name":"edit","requestState":%q,%s}`, c.popResult(readID).RequestState, formatStatelessMeta("{}")))
		c.assertStarted("slow")
	})
}

func TestCancelledCallGetsNoResponse(t *testing.T) {
	withFakeTools(t, func(c *testClient, call callFunc) {
		id := call.withRoots(c, "edit", `"slow"`, ".")
		if c.popResult(c.sendRequest("ping", "{}")) == nil {
			c.t.Error("ping got no response while a tool was running")
		}
		c.cancelCall(id)
		c.assertReply(call.withRoots(c, "read", `"next"`, "."), ".")
		c.assertReply(id, noResponse)
	})
}

func TestReplaceOptionNames(t *testing.T) {
	for refusal, expected := range map[string]string{
		"a: sets Options.AllowSecrets.\nb: sets Options.AllowSecrets.": "a: sets --allow-secrets.\nb: sets --allow-secrets.",
		"Options.AllowSecrets/.env: sets Options.AllowSecrets.":        "Options.AllowSecrets/.env: sets --allow-secrets.",
		"1#ZSTX:Options.DenyWrite\n>2#ZSTX:Options.AllowSecrets\n":     "1#ZSTX:Options.DenyWrite\n>2#ZSTX:Options.AllowSecrets\n",
	} {
		assertEqual(t, "refusal", replaceOptionNames(refusal), expected)
	}
}

func TestPanicFailsOneCall(t *testing.T) {
	withServer(t, nil, nil, func(c *testClient) {
		c.assertReply(c.startCall("edit", "panic"), "error: edit failed with an internal error: out of range")
		c.assertReply(c.startCall("edit", "next"), ".")
		log := strings.Join(c.log.drain(), "")
		if !strings.Contains(log, "goroutine") {
			c.t.Errorf("log = %q, expected a stack trace", log)
		}
	})
}

func TestPoolEvictsLeastRecentlyUsedWorkspace(t *testing.T) {
	withFakeTools(t, func(c *testClient, call callFunc) {
		readInRoot := func(n int, label string) {
			writeFile(c.t, fmt.Sprintf("w%d/f", n), "")
			call.withRoots(c, "read", label, fmt.Sprint("w", n))
		}
		call.withRoots(c, "read", anyLabel, ".")
		readInRoot(1, `"slow"`)
		for n := 2; n < maxWorkspaces; n++ {
			readInRoot(n, anyLabel)
		}
		readInRoot(2, anyLabel)
		readInRoot(maxWorkspaces, anyLabel)
		// The default workspace is pinned, w1 is in use, and w2 was used again.
		assertEqual(c.t, "closed workspaces", c.tools.closed.drain(), []string{"w3"})
	})
}

func TestRecreatedWorktreeGetsNewWorkspace(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("an open directory cannot be removed")
	}
	setUpProject(t)
	withServer(t, newTestOpener(t, accessPolicy{}), nil, func(c *testClient) {
		call := callFunc(callStateless)
		call.withRoots(c, "hashline_read", `{"file_path":"f"}`, ".")
		for range 2 {
			writeFile(t, "w/f", "text\n")
			c.assertReply(call.withRoots(c, "hashline_read", `{"file_path":"f"}`, "w"), "1#")
			requireNoError(c.t, os.RemoveAll("w"))
		}
	})
}

func TestWorkspaceOpenErrorRefusesCall(t *testing.T) {
	setUpProject(t)
	writeFile(t, "w/f", "")
	open := func(roots []string) (workspace, error) {
		if roots[0] != workingDir {
			return nil, hashline.ErrInvalid
		}
		return new(fakeTools).open(roots)
	}
	withServer(t, open, nil, func(c *testClient) {
		c.assertReply(callStateless(c, "edit", anyLabel).sendRoots(formatRoots(".")), ".")
		c.assertReply(callStateless(c, "edit", anyLabel).sendRoots(formatRoots("w")), editRefusalPrefix)
	})
}
