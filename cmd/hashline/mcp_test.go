package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/hashline-go/hashline"
)

var statelessParams = "{" + formatStatelessMeta("{}") + "}"

// messageCases pairs a message with a substring of its response, or with "" if it
// must get no response.
var messageCases = []struct{ name, message, expected string }{
	{"supported revision", formatRequest(1, "initialize", `{"protocolVersion":"2025-06-18"}`), `"protocolVersion":"2025-06-18"`},
	{"revision with batches", formatRequest(1, "initialize", `{"protocolVersion":"2025-03-26"}`), `"protocolVersion":"2024-11-05"`},
	{"revision between two", formatRequest(1, "initialize", `{"protocolVersion":"2025-09-01"}`), `"protocolVersion":"2025-06-18"`},
	{"revision without a handshake", formatRequest(1, "initialize", `{"protocolVersion":"2026-07-28"}`), `"protocolVersion":"2025-11-25"`},
	{"server version", formatRequest(1, "initialize", `{}`), `"serverInfo":{"name":"hashline","version":"0.3.0"}`},
	{"unknown revision", formatRequest(1, "initialize", `{"protocolVersion":"1999"}`), `"protocolVersion":"2025-11-25"`},
	{"initialize instructions", formatRequest(1, "initialize", `{}`), `send absolute paths`},
	{"discover instructions", formatRequest(1, "server/discover", statelessParams), `send absolute paths`},
	{"discover revisions", formatRequest(1, "server/discover", statelessParams), `"supportedVersions":["2026-07-28","2025-11-25","2025-06-18","2024-11-05"]`},
	{"discover without _meta", formatRequest(1, "server/discover", `{}`), `"code":-32602`},
	{"stateless tools/list", formatRequest(1, "tools/list", statelessParams), `"resultType":"complete","ttlMs"`},
	{"input request has params", formatRequest(1, "tools/call", `{"name":"hashline_read",`+formatStatelessMeta(`{"roots":{}}`)+`}`), `{"method":"roots/list","params":{}}`},
	{"missing client capabilities", formatRequest(1, "tools/list", `{"_meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28"}}`), `"code":-32602`},
	{"null client capabilities", formatRequest(1, "tools/list", "{"+formatStatelessMeta("null")+"}"), `"code":-32602`},
	{"null params", formatRequest(1, "tools/list", "null"), `"anthropic/alwaysLoad":true`},
	{"unsupported revision in _meta", formatRequest(1, "tools/list", strings.Replace(statelessParams, "2026", "2099", 1)), `"code":-32022`},
	{"large numeric id and CRLF", `{"jsonrpc":"2.0","id":12345678901234567890123,"method":"ping"}` + "\r\n", `"id":12345678901234567890123,"result":{}`},
	{"path outside the root", formatRequest(1, "tools/call", `{"name":"hashline_read","arguments":{"file_path":"../f"}}`), `"isError":true`},
	{"missing arguments", formatRequest(1, "tools/call", `{"name":"hashline_edit"}`), `"isError":true`},
	{"unknown tool", formatRequest(1, "tools/call", `{"name":"other"}`), `"code":-32602`},
	{"params is an array", formatRequest(1, "tools/call", `[]`), `"code":-32602`},
	{"unknown method", formatRequest(1, "resources/list", `[]`), `"code":-32601`},
	{"notification with an id", formatRequest(1, "notifications/cancelled", `{}`), `"code":-32601`},
	{"syntax error", "{\"jsonrpc\n", `{"jsonrpc":"2.0","error":{"code":-32700`},
	{"batch", "[]\n", `{"jsonrpc":"2.0","error":{"code":-32600`},
	{"null message", "null\n", `{"jsonrpc":"2.0","error":{"code":-32600`},
	{"object id", `{"jsonrpc":"2.0","id":{},"method":"ping"}` + "\n", `{"jsonrpc":"2.0","error":{"code":-32600`},
	{"null id", `{"jsonrpc":"2.0","id":null,"method":"ping"}` + "\n", `{"jsonrpc":"2.0","error":{"code":-32600`},
	{"missing jsonrpc member", `{"id":"a","method":"ping"}` + "\n", `"id":"a","error":{"code":-32600`},
	{"cancellation of an unknown id", `{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":7}}` + "\n", ""},
	{"notification with invalid params", `{"jsonrpc":"2.0","method":"notifications/cancelled","params":[]}` + "\n", ""},
	{"request without an id", `{"jsonrpc":"2.0","method":"ping"}` + "\n", ""},
	{"unsolicited response", `{"jsonrpc":"2.0","id":1,"result":{}}` + "\n\n", ""},
	{"malformed error response", `{"jsonrpc":"2.0","id":"roots-1","error":"no"}` + "\n", ""},
}

func TestMessages(t *testing.T) {
	setUpProject(t)
	for _, test := range messageCases {
		t.Run(test.name, func(t *testing.T) {
			commandCase{args: "mcp", stdin: test.message, stdout: test.expected}.runAndCheck(t)
			// The server must also handle the next message.
			commandCase{args: "mcp", stdin: test.message + formatRequest(2, "ping", "{}"), stdout: `"id":2,"result":{}`}.runAndCheck(t)
		})
	}
}

func TestInstructionsAndToolsFitAnchorMode(t *testing.T) {
	setUpProject(t)
	for args, isSparse := range map[string]bool{"mcp": false, "mcp --sparse-anchors": true} {
		w, err := hashline.NewWorkspace(".", hashline.Options{SparseAnchors: isSparse, ManyFiles: true})
		requireNoError(t, err)
		defer w.Close()
		request := func(method, params string) *result {
			var response outgoingMessage
			requireNoError(t, json.Unmarshal([]byte(runSuccessfully(t, args, formatRequest(1, method, params))), &response))
			return response.Result
		}
		assertEqual(t, args+": initialize", request("initialize", "{}").Instructions, w.Guide()+worktreeInstruction)
		assertEqual(t, args+": discover", request("server/discover", statelessParams).Instructions, w.Guide()+worktreeInstruction)
		for i, tool := range request("tools/list", "{}").Tools {
			assertEqual(t, args+": "+tool.Name, tool.Description+string(tool.Schema), w.Tools()[i].Description+string(w.Tools()[i].Schema))
		}
	}
}

func TestSignalCompletesOnlyTheRunningCall(t *testing.T) {
	withServer(t, nil, nil, func(c *testClient) {
		running := c.startCall("edit", "slow")
		queued := c.startCall("edit", "queued")
		c.sendSignal()
		c.assertReply(running, ".")
		c.assertReply(queued, "error: Nothing was written")
		c.assertReply(c.startCall("edit", "late"), noResponse)
		c.assertStarted("slow")
	})
}

// FuzzServer checks that for any input, the server writes only well-formed messages,
// handles the next request, and stops at EOF.
func FuzzServer(f *testing.F) {
	for _, test := range messageCases {
		f.Add(test.message)
	}
	f.Add(formatRequest(1, "initialize", `{"capabilities":{"roots":{}}}`) + formatRequest(2, "tools/call", `{"name":"edit"}`) +
		`{"jsonrpc":"2.0","id":"roots-1","result":{"roots":[]}}`)
	meta := formatStatelessMeta(`{"roots":{}}`)
	f.Add(formatRequest(1, "tools/call", `{"name":"edit",`+meta+`}`) + formatRequest(2, "tools/call", `{"name":"edit","requestState":"1",`+meta+`}`))
	f.Fuzz(func(t *testing.T, input string) {
		if strings.Contains(strings.ToLower(input), "file:") {
			t.Skip("on Windows, a generated URI could name another host")
		}
		new(headerScanner).scanChunk([]byte(input))

		tools := &fakeTools{release: make(chan struct{})}
		close(tools.release)
		var out strings.Builder
		s, err := newServer(nil, tools.open, &out, io.Discard)
		if err != nil {
			t.Fatal(err)
		}
		err = s.serve(t.Context(), strings.NewReader(input+"\n"+formatRequest(424242, "ping", "{}")))
		for line := range strings.Lines(out.String()) {
			var m incomingMessage
			parseErr := json.Unmarshal([]byte(line), &m)
			isResponse := (m.Result == nil) != (m.Error == nil)
			if parseErr != nil || m.Version != "2.0" || isResponse == (m.Method != "") || string(m.ID) == "null" {
				t.Fatalf("invalid message: %s", line)
			}
		}
		if err != nil || !strings.Contains(out.String(), `"id":424242,"result":{}`) {
			t.Fatalf("serve returned %v, expected nil and a response to the final ping; output: %s", err, &out)
		}
	})
}

// The rest of this file is a test client and fake tools. They run in a synctest bubble,
// which simulates time and detects when the server is idle.

func formatRequest(id int, method, params string) string {
	return fmt.Sprintf(`{"jsonrpc":"2.0","id":%d,"method":%q,"params":%s}`+"\n", id, method, params)
}

func formatStatelessMeta(capabilities string) string {
	return `"_meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":` + capabilities + `}`
}

func formatRead(path string) string {
	return formatRequest(1, "tools/call", fmt.Sprintf(`{"name":"hashline_read","arguments":{"file_path":%q}}`, path))
}

func formatEdit(edits string) string {
	return formatRequest(1, "tools/call", `{"name":"hashline_edit","arguments":{"edits":[`+edits+`]}}`)
}

// A lineRecorder records each Write as one line. It is safe for concurrent use.
type lineRecorder struct {
	mu    sync.Mutex
	lines []string
}

func (r *lineRecorder) Write(line []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.lines = append(r.lines, string(line))
	return len(line), nil
}

// drain returns the lines written since the last drain.
func (r *lineRecorder) drain() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	lines := r.lines
	r.lines = nil
	return lines
}

// fakeTools opens workspaces that have the tools "read" and "edit". The arguments of a
// call are a JSON string, the call's label, and its reply is the base name of the root.
// The call labeled "slow" blocks until release is closed, and "panic" panics.
type fakeTools struct {
	started lineRecorder // the labels of the started calls
	closed  lineRecorder // the root names of the closed workspaces
	release chan struct{}
}

type fakeWorkspace struct {
	*fakeTools
	root string
}

func (f *fakeTools) open(roots []string) (workspace, error) {
	return fakeWorkspace{f, filepath.Base(roots[0])}, nil
}

func (w fakeWorkspace) Guide() string { return "" }

func (w fakeWorkspace) Tools() []hashline.Tool {
	return []hashline.Tool{
		{Name: "read", Schema: []byte("{}"), ReadOnly: true, Call: w.callTool},
		{Name: "edit", Schema: []byte("{}"), Call: w.callTool},
	}
}

func (w fakeWorkspace) Close() error {
	_, err := io.WriteString(&w.closed, w.root)
	return err
}

func (w fakeWorkspace) callTool(ctx context.Context, args json.RawMessage) (hashline.Reply, error) {
	label := strings.Trim(string(args), `"`)
	io.WriteString(&w.started, label)
	switch label {
	case "panic":
		panic("out of range")
	case "slow":
		select {
		case <-w.release:
		case <-ctx.Done(): // succeed anyway, like a write that has already committed
		}
	}
	return hashline.Reply{Text: w.root}, nil
}

// A testClient drives a server. Its methods return once the server is idle.
type testClient struct {
	t          *testing.T
	tools      *fakeTools
	input      *io.PipeWriter
	output     lineRecorder
	log        lineRecorder
	received   []outgoingMessage  // messages from the server that the test has not consumed
	sendSignal context.CancelFunc // simulates SIGINT
	lastID     int
}

// withServer runs test against a server in the working directory. If open is nil, the
// server uses the client's fakeTools.
func withServer(t *testing.T, open workspaceOpener, roots []string, test func(*testClient)) {
	synctest.Test(t, func(t *testing.T) {
		serverInput, input := io.Pipe()
		defer input.Close()
		ctx, cancel := context.WithCancel(context.Background())
		c := &testClient{t: t, tools: &fakeTools{release: make(chan struct{})}, input: input, sendSignal: cancel}
		if open == nil {
			open = c.tools.open
		}
		s, err := newServer(roots, open, &c.output, &c.log)
		requireNoError(c.t, err)
		go s.serve(ctx, serverInput)
		defer cancel()
		test(c)
	})
}

// waitUntilIdle waits until the server is idle, and appends its output to c.received.
func (c *testClient) waitUntilIdle() {
	synctest.Wait()
	for _, line := range c.output.drain() {
		var m outgoingMessage
		requireNoError(c.t, json.Unmarshal([]byte(line), &m))
		c.received = append(c.received, m)
	}
}

func (c *testClient) sendLine(line string) {
	io.WriteString(c.input, line)
	c.waitUntilIdle()
}

func (c *testClient) sendRequest(method, params string) (id int) {
	c.lastID++
	c.sendLine(formatRequest(c.lastID, method, params))
	return c.lastID
}

// startCall calls a fake tool under a handshake revision.
func (c *testClient) startCall(tool, label string) (id int) {
	return c.sendRequest("tools/call", fmt.Sprintf(`{"name":%q,"arguments":%q}`, tool, label))
}

func (c *testClient) cancelCall(id int) {
	c.sendLine(fmt.Sprintf(`{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":%d}}`+"\n", id))
}

// popMessage removes and returns the first received message that satisfies match, or
// returns nil.
func (c *testClient) popMessage(match func(outgoingMessage) bool) *outgoingMessage {
	c.waitUntilIdle()
	i := slices.IndexFunc(c.received, match)
	if i < 0 {
		return nil
	}
	m := c.received[i]
	c.received = slices.Delete(c.received, i, i+1)
	return &m
}

// popResult returns the result of request id, or nil if there is none yet.
func (c *testClient) popResult(id int) *result {
	m := c.popMessage(func(m outgoingMessage) bool { return string(m.ID) == fmt.Sprint(id) })
	if m == nil {
		return nil
	}
	return m.Result
}

// popReply returns the text of the result of call id, prefixed with "error: " if it is
// an error, or noResponse if there is no result yet.
func (c *testClient) popReply(id int) string {
	r := c.popResult(id)
	switch {
	case r == nil:
		return noResponse
	case r.IsError:
		return "error: " + r.Content[0].Text
	}
	return r.Content[0].Text
}

const noResponse = "no response"

// assertReply checks that the reply to call id starts with expectedPrefix.
func (c *testClient) assertReply(id int, expectedPrefix string) {
	c.t.Helper()
	reply := c.popReply(id)
	if !strings.HasPrefix(reply, expectedPrefix) {
		c.t.Fatalf("call %d: reply %q, expected prefix %q", id, reply, expectedPrefix)
	}
}

// assertStarted checks the labels of the calls that have started since its last call.
func (c *testClient) assertStarted(labels ...string) {
	c.t.Helper()
	c.waitUntilIdle()
	assertEqual(c.t, "started calls", c.tools.started.drain(), labels)
}

// A pendingCall is a tool call for which the server may have requested roots.
type pendingCall struct {
	id             int
	rootsRequested bool
	// sendRoots sends result as the result of roots/list, or an error if result is "".
	// It returns the request ID of the call's response.
	sendRoots func(result string) (id int)
}

// A callFunc makes a tool call as a client with the roots capability does, in one
// generation of the protocol.
type callFunc func(c *testClient, tool, arguments string) pendingCall

func callWithHandshake(c *testClient, tool, arguments string) pendingCall {
	if c.lastID == 0 {
		c.sendRequest("initialize", `{"protocolVersion":"2025-11-25","capabilities":{"roots":{}}}`)
	}
	id := c.sendRequest("tools/call", fmt.Sprintf(`{"name":%q,"arguments":%s}`, tool, arguments))
	rootsRequest := c.popMessage(func(m outgoingMessage) bool { return m.Method == "roots/list" })
	return pendingCall{id, rootsRequest != nil, func(result string) int {
		outcome := `"result":` + result
		if result == "" {
			outcome = `"error":{"code":-32603,"message":"no"}`
		}
		c.sendLine(fmt.Sprintf(`{"jsonrpc":"2.0","id":%s,%s}`+"\n", rootsRequest.ID, outcome))
		return id
	}}
}

func callStateless(c *testClient, tool, arguments string) pendingCall {
	params := fmt.Sprintf(`"name":%q,"arguments":%s,%s`, tool, arguments, formatStatelessMeta(`{"roots":{}}`))
	id := c.sendRequest("tools/call", "{"+params+"}")
	inputRequired := c.popMessage(func(m outgoingMessage) bool { return m.Result != nil && m.Result.Type == "input_required" })
	return pendingCall{id, inputRequired != nil, func(result string) int {
		responses := ""
		for key, input := range inputRequired.Result.InputRequests {
			if input.Method == "roots/list" && result != "" {
				responses = fmt.Sprintf("%q:%s", key, result)
			}
		}
		return c.sendRequest("tools/call", fmt.Sprintf(`{%s,"inputResponses":{%s},"requestState":%q}`, params, responses, inputRequired.Result.RequestState))
	}}
}

// withRoots makes a call, and reports dirs as the client's roots if the server requests
// them. It returns the request ID of the call's response.
func (call callFunc) withRoots(c *testClient, tool, arguments string, dirs ...string) (id int) {
	pending := call(c, tool, arguments)
	if !pending.rootsRequested {
		return pending.id
	}
	return pending.sendRoots(formatRoots(dirs...))
}

// forEachProtocol runs test in a new project for each generation of the protocol.
func forEachProtocol(t *testing.T, test func(*testing.T, callFunc)) {
	for name, call := range map[string]callFunc{"handshake": callWithHandshake, "stateless": callStateless} {
		t.Run(name, func(t *testing.T) {
			setUpProject(t)
			test(t, call)
		})
	}
}

// withFakeTools is like forEachProtocol, and starts a server with fake tools for test.
func withFakeTools(t *testing.T, test func(*testClient, callFunc)) {
	forEachProtocol(t, func(t *testing.T, call callFunc) {
		withServer(t, nil, nil, func(c *testClient) { test(c, call) })
	})
}

// formatRoots returns a roots/list result that lists dirs.
func formatRoots(dirs ...string) string {
	var roots []string
	for _, dir := range dirs {
		path, _ := filepath.Abs(dir)
		uri := url.URL{Scheme: "file", Path: "/" + strings.TrimPrefix(filepath.ToSlash(path), "/")}
		roots = append(roots, fmt.Sprintf(`{"uri":%q}`, uri.String()))
	}
	return `{"roots":[` + strings.Join(roots, ",") + `]}`
}
