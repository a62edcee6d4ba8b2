// This file implements the Model Context Protocol server: its read loop, its methods
// and its wire types. One goroutine reads and dispatches the messages in order, and
// each tool call then runs in its own goroutine (see mcp_call.go).

package main

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/hashline-go/hashline"
)

// The server supports both generations of the protocol. In revisions up to 2025-11-25,
// a session begins with an initialize handshake. From 2026-07-28 the protocol is
// stateless: each request has its revision in _meta, and server/discover returns the
// server's capabilities.
const (
	latestHandshakeRevision = "2025-11-25"
	statelessRevision       = "2026-07-28"
)

// supportedRevisions is sorted newest first. It omits 2025-03-26, which requires JSON-RPC batches.
var supportedRevisions = []string{statelessRevision, latestHandshakeRevision, "2025-06-18", "2024-11-05"}

// worktreeInstruction follows the workspace's guide in the server's instructions. It is for a
// sub-agent in its own git worktree, since clients report the main checkout as that agent's root.
const worktreeInstruction = "If you work outside the session's main directory, as in a worktree, send absolute paths.\n"

var serverCapabilities = json.RawMessage(`{"tools":{}}`)

var getServerInfo = sync.OnceValue(func() *serverInfo { return &serverInfo{"hashline", getBuildVersion()} })

// A server serves the three tools to one MCP client.
type server struct {
	// immutable
	log          io.Writer
	instructions string
	tools        []hashline.Tool // for their metadata only; a call runs the tool of its own workspace

	// safe for concurrent use
	writer         messageWriter
	workspaces     *workspacePool
	resolver       *rootsResolver
	rootsResponses waiterMap[rootsOutcome] // keyed by the ID of the roots/list request
	retries        waiterMap[*toolCall]    // calls resent after input_required, keyed by makeRetryKey
	activeCalls    callTable
	callGoroutines sync.WaitGroup

	// used only by the goroutine that reads messages
	queue               callQueue
	clientSupportsRoots bool // the client declared the roots capability in initialize
	rootsRequestCount   int
}

// newServer returns a server that writes messages to out and panics to log. It is
// confined to roots. If roots is empty, it starts in the working directory and may
// switch to the client's roots; see rootsResolver.
func newServer(roots []string, open workspaceOpener, out, log io.Writer) (*server, error) {
	resolver, err := newRootsResolver(roots)
	if err != nil {
		return nil, err
	}
	workspaces := &workspacePool{open: open}
	defaultEntry, err := workspaces.acquire(resolver.defaultRoots) // never released, so never evicted
	if err != nil {
		return nil, err
	}
	return &server{
		log:          log,
		instructions: defaultEntry.workspace.Guide() + worktreeInstruction,
		tools:        defaultEntry.tools,
		writer:       messageWriter{out: out},
		workspaces:   workspaces,
		resolver:     resolver,
	}, nil
}

// serve handles the messages from in until EOF, or until ctx is cancelled. It then
// waits for the calls in progress, and closes the workspaces.
func (s *server) serve(ctx context.Context, in io.Reader) error {
	// A read cannot be interrupted, so the reader goroutine may outlive this
	// function. It dispatches no message once stopped is set.
	var mu sync.Mutex // guards stopped, and is held during each dispatch
	stopped := false
	readErr := make(chan error, 1)
	go func() {
		r := bufio.NewReaderSize(in, 64<<10)
		for {
			m, err := readMessage(r)
			if err != nil {
				readErr <- err
				return
			}
			mu.Lock()
			if !stopped {
				s.handleMessage(ctx, m)
			}
			mu.Unlock()
		}
	}()

	var err error
	select {
	case err = <-readErr:
	case <-ctx.Done():
	}
	mu.Lock()
	stopped = true
	mu.Unlock()

	s.rootsResponses.cancelAll()
	s.retries.cancelAll()
	s.callGoroutines.Wait()
	s.workspaces.closeAll()
	if err == io.EOF {
		return nil
	}
	return err
}

// handleMessage dispatches m. It never blocks on a tool or on a response from the client.
func (s *server) handleMessage(ctx context.Context, m *incomingMessage) {
	switch {
	case m.parseErr != nil:
		s.writer.writeMessage(outgoingMessage{ID: m.ID, Error: m.parseErr})
	case m.Method == "":
		s.handleRootsResponse(m)
	default:
		if err := s.dispatchRequest(ctx, m); err != nil && m.ID != nil {
			s.writer.writeMessage(outgoingMessage{ID: m.ID, Error: err})
		}
	}
}

// A methodSpec describes one method of the protocol.
type methodSpec struct {
	// handle either sends the result, possibly asynchronously, or returns the error
	// for the response.
	handle         func(*server, context.Context, *request) *rpcError
	isNotification bool // the message has no ID, and gets no response
	statelessOnly  bool // the method does not exist in the handshake revisions
}

var methods = map[string]methodSpec{
	"initialize":              {handle: (*server).handleInitialize},
	"server/discover":         {handle: (*server).handleDiscover, statelessOnly: true},
	"ping":                    {handle: (*server).handlePing},
	"tools/list":              {handle: (*server).handleListTools},
	"tools/call":              {handle: (*server).handleCallTool},
	"notifications/cancelled": {handle: (*server).handleCancelled, isNotification: true},
}

// dispatchRequest validates the request or notification m, and calls its handler.
func (s *server) dispatchRequest(ctx context.Context, m *incomingMessage) *rpcError {
	method, ok := methods[m.Method]
	if !ok || method.isNotification != (m.ID == nil) {
		return &rpcError{Code: codeMethodNotFound, Message: fmt.Sprintf("unknown method %.80q", m.Method)}
	}
	req := &request{id: m.ID}
	if m.Params != nil {
		if err := json.Unmarshal(m.Params, &req.params); err != nil {
			return &rpcError{Code: codeInvalidParams, Message: "invalid params: " + err.Error()}
		}
	}
	if !method.isNotification {
		if err := req.validateMeta(method.statelessOnly); err != nil {
			return err
		}
	}
	return method.handle(s, ctx, req)
}

// validateMeta rejects an unsupported revision in r.Meta. If r is stateless or
// statelessOnly is set, it also requires the fields of the stateless revision.
func (r *request) validateMeta(statelessOnly bool) *rpcError {
	if r.Meta.Revision != "" && !slices.Contains(supportedRevisions, r.Meta.Revision) {
		data, _ := json.Marshal(unsupportedVersionData{Supported: supportedRevisions, Requested: r.Meta.Revision})
		return &rpcError{Code: codeUnsupportedVersion, Message: "unsupported protocol version", Data: data}
	}
	needsStatelessFields := statelessOnly || r.isStateless()
	hasStatelessFields := r.isStateless() && r.Meta.Capabilities != nil
	if needsStatelessFields && !hasStatelessFields {
		return &rpcError{Code: codeInvalidParams,
			Message: "_meta needs io.modelcontextprotocol/protocolVersion " + statelessRevision + " and io.modelcontextprotocol/clientCapabilities"}
	}
	return nil
}

// sendResult responds to req with res, and adds the fields that req's revision requires.
func (s *server) sendResult(req *request, res result) {
	if req.isStateless() {
		res.Meta = &resultMeta{ServerInfo: getServerInfo()}
		res.Type = "complete"
		if res.InputRequests != nil {
			res.Type = "input_required"
		}
		if res.Revisions != nil || res.Tools != nil { // these results are cacheable
			res.TTLMillis = 60_000
			res.CacheScope = "public"
		}
	}
	s.writer.writeMessage(outgoingMessage{ID: req.id, Result: &res})
}

func (s *server) handleInitialize(_ context.Context, req *request) *rpcError {
	s.clientSupportsRoots = req.Capabilities.Roots != nil
	s.sendResult(req, result{Revision: negotiateRevision(req.Revision), Capabilities: serverCapabilities, ServerInfo: getServerInfo(), Instructions: s.instructions})
	return nil
}

// negotiateRevision returns the newest handshake revision that is not newer than
// requested, since a client knows older revisions and disconnects on a newer one. If
// there is none, it returns the latest, as the specification recommends.
func negotiateRevision(requested string) string {
	for _, revision := range supportedRevisions {
		if revision <= min(requested, latestHandshakeRevision) { // dates, in lexical order
			return revision
		}
	}
	return latestHandshakeRevision
}

func (s *server) handleDiscover(_ context.Context, req *request) *rpcError {
	s.sendResult(req, result{Revisions: supportedRevisions, Capabilities: serverCapabilities, Instructions: s.instructions})
	return nil
}

func (s *server) handlePing(_ context.Context, req *request) *rpcError {
	s.sendResult(req, result{})
	return nil
}

func (s *server) handleListTools(_ context.Context, req *request) *rpcError {
	var tools []toolInfo
	for _, t := range s.tools {
		tools = append(tools, toolInfo{
			Name:        t.Name,
			Description: t.Description,
			Schema:      t.Schema,
			Annotations: toolAnnotations{ReadOnly: t.ReadOnly, Idempotent: t.ReadOnly, Destructive: !t.ReadOnly},
			Meta:        toolMeta{AlwaysLoad: true},
		})
	}
	s.sendResult(req, result{Tools: tools})
	return nil
}

// The types below have only those fields of the protocol that the server uses.

// A request is a request or notification from the client, with decoded parameters.
type request struct {
	id json.RawMessage
	params
}

func (r *request) isStateless() bool { return r.Meta.Revision == statelessRevision }

// params is the union of the parameters of all methods.
type params struct {
	Meta requestMeta `json:"_meta"`

	// initialize
	Revision     string             `json:"protocolVersion"`
	Capabilities clientCapabilities `json:"capabilities"`

	// tools/call
	Name      string          `json:"name"`
	Arguments json.RawMessage `json:"arguments"`

	// tools/call, when retried after input_required
	InputResponses map[string]json.RawMessage `json:"inputResponses"`
	RequestState   string                     `json:"requestState"`

	// notifications/cancelled
	RequestID json.RawMessage `json:"requestId"`
}

type requestMeta struct {
	Revision     string              `json:"io.modelcontextprotocol/protocolVersion"`
	Capabilities *clientCapabilities `json:"io.modelcontextprotocol/clientCapabilities"`
}

type clientCapabilities struct {
	Roots *struct{} `json:"roots"`
}

// A listRootsResult is the client's result for roots/list.
type listRootsResult struct {
	Roots []struct {
		URI string `json:"uri"`
	} `json:"roots"`
}

// result is the union of the results of all methods.
type result struct {
	// initialize and server/discover
	Revision     string          `json:"protocolVersion,omitempty"`
	Revisions    []string        `json:"supportedVersions,omitempty"`
	Capabilities json.RawMessage `json:"capabilities,omitempty"`
	ServerInfo   *serverInfo     `json:"serverInfo,omitempty"`
	Instructions string          `json:"instructions,omitempty"`

	// tools/list
	Tools []toolInfo `json:"tools,omitempty"`

	// tools/call
	Content []contentBlock `json:"content,omitempty"`
	IsError bool           `json:"isError,omitempty"`

	// stateless requests only
	Type          string                  `json:"resultType,omitempty"`
	TTLMillis     int                     `json:"ttlMs,omitempty"`
	CacheScope    string                  `json:"cacheScope,omitempty"`
	InputRequests map[string]inputRequest `json:"inputRequests,omitempty"`
	RequestState  string                  `json:"requestState,omitempty"`
	Meta          *resultMeta             `json:"_meta,omitempty"`
}

type resultMeta struct {
	ServerInfo *serverInfo `json:"io.modelcontextprotocol/serverInfo"`
}

type serverInfo struct {
	Name    string `json:"name"`
	Version string `json:"version"`
}

type inputRequest struct {
	Method string   `json:"method"`
	Params struct{} `json:"params"` // optional, but the official Go SDK fails without it
}

type toolInfo struct {
	Name        string          `json:"name"`
	Description string          `json:"description"`
	Schema      json.RawMessage `json:"inputSchema"`
	Annotations toolAnnotations `json:"annotations"`
	Meta        toolMeta        `json:"_meta"`
}

type toolAnnotations struct {
	ReadOnly    bool `json:"readOnlyHint"`
	Idempotent  bool `json:"idempotentHint"`
	Destructive bool `json:"destructiveHint"`
	OpenWorld   bool `json:"openWorldHint"`
}

type toolMeta struct {
	AlwaysLoad bool `json:"anthropic/alwaysLoad"`
}

type contentBlock struct {
	Type string `json:"type"`
	Text string `json:"text"`
}

// unsupportedVersionData is the data of an error with codeUnsupportedVersion.
type unsupportedVersionData struct {
	Supported []string `json:"supported"`
	Requested string   `json:"requested"`
}
