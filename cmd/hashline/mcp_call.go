// This file runs tool calls: it orders them (callQueue), tracks them for
// cancellation (callTable), and caches the workspaces that they use (workspacePool).

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"runtime/debug"
	"slices"
	"strings"
	"sync"

	"github.com/hashline-go/hashline"
)

// A toolCall is a tools/call request in progress.
type toolCall struct {
	*request
	toolIndex int             // in server.tools, and in the tools of every workspace
	serverCtx context.Context // cancelled by a signal
	ctx       context.Context // also cancelled by the client
	cancel    context.CancelCauseFunc

	roots rootsOutcome // the default roots, until the client reports its own
}

var errCancelledByClient = errors.New("the client cancelled the request")

// handleCallTool enqueues the call req, and starts a goroutine that runs it.
func (s *server) handleCallTool(ctx context.Context, req *request) *rpcError {
	toolIndex := findTool(s.tools, req.Name)
	if toolIndex < 0 {
		return &rpcError{Code: codeInvalidParams, Message: fmt.Sprintf("unknown tool %.80q", req.Name)}
	}
	call := &toolCall{request: req, toolIndex: toolIndex, serverCtx: ctx, roots: s.resolver.resolveDefault()}
	call.ctx, call.cancel = context.WithCancelCause(ctx)
	s.activeCalls.add(call)

	if req.isRetry() {
		call.roots = s.resolver.resolveResult(req.InputResponses[rootsInputKey])
		if s.retries.deliver(makeRetryKey(req.RequestState, req.Name), call) {
			return nil // the goroutine of the first attempt runs it, with that attempt's ticket
		}
	}
	ticket := s.queue.enqueue(s.tools[toolIndex].ReadOnly)
	switch {
	case !s.shouldRequestRoots(req):
		s.callGoroutines.Go(func() { s.runCall(call, ticket) })
	case req.isStateless():
		s.runAfterInputRequired(call, ticket)
	default:
		s.runAfterRootsRequest(call, ticket)
	}
	return nil
}

func (s *server) handleCancelled(_ context.Context, req *request) *rpcError {
	s.activeCalls.cancelByID(string(req.RequestID))
	return nil
}

// runCall waits for the calls that precede ticket, runs call, and sends its result
// unless the client has cancelled it.
func (s *server) runCall(call *toolCall, ticket queueTicket) {
	ticket.runInOrder(func() {
		reply := s.invokeTool(call)
		s.activeCalls.remove(call)
		if context.Cause(call.ctx) != errCancelledByClient {
			s.sendResult(call.request, result{Content: []contentBlock{{"text", reply.Text}}, IsError: reply.Refused})
		}
	})
}

// invokeTool calls the tool in the workspace for call.roots. It converts every error
// or panic to an error reply.
func (s *server) invokeTool(call *toolCall) (reply hashline.Reply) {
	defer func() {
		if value := recover(); value != nil {
			fmt.Fprintf(s.log, "hashline: %s panicked: %v\n%s", call.Name, value, debug.Stack())
			reply = newErrorReply(fmt.Sprintf("%s failed with an internal error: %.200s. Read the files again to see their state.", call.Name, fmt.Sprint(value)))
		}
	}()
	entry, err := s.acquireWorkspace(call)
	if err != nil {
		if s.tools[call.toolIndex].ReadOnly {
			return newErrorReply(err.Error())
		}
		return newErrorReply("Nothing was written: " + err.Error())
	}
	defer s.workspaces.release(entry)
	reply, err = entry.tools[call.toolIndex].Call(call.ctx, call.Arguments)
	if err != nil {
		return newErrorReply(err.Error())
	}
	if errors.Is(reply.Err, fs.ErrPermission) {
		reply.Text = replaceOptionNames(reply.Text)
	}
	return reply
}

const optionPrefix = "Options."

var optionNameReplacer = strings.NewReplacer(
	optionPrefix+"AllowSecrets", "--allow-secrets",
	optionPrefix+"DenyWrite", "client configuration; needs --allow-client-config",
)

// replaceOptionNames returns refusal with the server's flags instead of the library's
// options. It changes no row: each row of a refusal has an anchor. In any other line it
// replaces only the last name, since an earlier one is part of a path.
func replaceOptionNames(refusal string) string {
	var out strings.Builder
	for line := range strings.Lines(refusal) {
		index := strings.LastIndex(line, optionPrefix)
		if _, err := hashline.ParseAnchor(line); err != nil && index >= 0 {
			line = line[:index] + optionNameReplacer.Replace(line[index:])
		}
		out.WriteString(line)
	}
	return out.String()
}

// acquireWorkspace returns the pool entry for call.roots, or an error if call is
// cancelled or has no usable roots.
func (s *server) acquireWorkspace(call *toolCall) (*poolEntry, error) {
	// A signal cancels the calls one by one, so the preceding call may end before call.ctx is cancelled.
	if err := cmp.Or(call.serverCtx.Err(), call.ctx.Err(), call.roots.err); err != nil {
		return nil, err
	}
	return s.workspaces.acquire(call.roots.dirs)
}

func newErrorReply(text string) hashline.Reply { return hashline.Reply{Text: text, Refused: true} }

// A callTable holds the calls that the client can still cancel. It is safe for
// concurrent use.
type callTable struct {
	mu   sync.Mutex
	byID map[string]*toolCall
}

func (t *callTable) add(call *toolCall) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byID == nil {
		t.byID = map[string]*toolCall{}
	}
	t.byID[string(call.id)] = call
}

// remove deletes call from the table, and releases its context.
func (t *callTable) remove(call *toolCall) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byID[string(call.id)] == call { // the client may have reused the ID
		delete(t.byID, string(call.id))
	}
	call.cancel(nil)
}

// cancelByID cancels the call with the given request ID, if it is in the table.
func (t *callTable) cancelByID(id string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if call := t.byID[id]; call != nil {
		call.cancel(errCancelledByClient)
	}
}

// A callQueue orders tool calls like a FIFO readers-writer lock: an edit waits for
// every earlier call, and a read or search waits for every earlier edit. That is the
// order that a model intends when it sends several calls at once. The queue ignores
// paths, since a file can have many paths and a call can access many files.
//
// The zero value is an empty queue. Only one goroutine may call enqueue.
type callQueue struct {
	lastPhase *queuePhase
}

// A queuePhase is one edit and the read-only calls that follow it. The first phase
// has no edit.
type queuePhase struct {
	edit  sync.WaitGroup
	reads sync.WaitGroup
}

// A queueTicket is a call's position in a callQueue.
type queueTicket struct {
	phase         *queuePhase
	previousPhase *queuePhase // nil for a read-only call
}

// enqueue returns a ticket for the tail of the queue. The caller must call its
// runInOrder method exactly once.
func (q *callQueue) enqueue(readOnly bool) queueTicket {
	if q.lastPhase == nil {
		q.lastPhase = &queuePhase{}
	}
	if readOnly {
		q.lastPhase.reads.Add(1)
		return queueTicket{phase: q.lastPhase}
	}
	previous := q.lastPhase
	q.lastPhase = &queuePhase{}
	q.lastPhase.edit.Add(1)
	return queueTicket{phase: q.lastPhase, previousPhase: previous}
}

// runInOrder waits for the calls that must precede t, calls f, and then unblocks the
// calls that wait for t. A cancelled call must wait too: otherwise the calls after it
// could run before the calls that precede it.
func (t queueTicket) runInOrder(f func()) {
	if t.previousPhase == nil {
		defer t.phase.reads.Done()
		t.phase.edit.Wait()
	} else {
		defer t.phase.edit.Done()
		t.previousPhase.edit.Wait()
		t.previousPhase.reads.Wait()
	}
	f()
}

// maxWorkspaces bounds the memory and the open directories of a workspacePool.
const maxWorkspaces = 8

// A workspace is the subset of [hashline.Workspace] that the server uses.
type workspace interface {
	Guide() string
	Tools() []hashline.Tool
	Close() error
}

// A workspaceOpener opens a workspace that is confined to roots.
type workspaceOpener func(roots []string) (workspace, error)

// A workspacePool is a reference-counted LRU cache with one workspace for each list
// of roots. It keeps anchors and undo IDs valid when a client switches to another
// directory and back.
type workspacePool struct {
	open workspaceOpener

	mu      sync.Mutex
	entries []*poolEntry // least recently used first
}

type poolEntry struct {
	// immutable
	workspace workspace
	tools     []hashline.Tool
	roots     []rootDir

	refCount int // guarded by workspacePool.mu
}

// acquire returns the entry for roots, and opens its workspace if necessary. The
// workspace stays open at least until the matching call of release.
func (p *workspacePool) acquire(roots []rootDir) (*poolEntry, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	i := slices.IndexFunc(p.entries, func(e *poolEntry) bool { return slices.EqualFunc(e.roots, roots, rootDir.equal) })
	if i >= 0 {
		entry := p.entries[i]
		entry.refCount++
		p.entries = append(slices.Delete(p.entries, i, i+1), entry)
		return entry, nil
	}
	var paths []string
	for _, root := range roots {
		paths = append(paths, root.path)
	}
	w, err := p.open(paths)
	if err != nil {
		return nil, err
	}
	entry := &poolEntry{workspace: w, tools: w.Tools(), roots: roots, refCount: 1}
	p.entries = append(p.entries, entry)
	return entry, nil
}

// release drops a reference to entry. If the pool has more than maxWorkspaces entries,
// it evicts the least recently used one that has no references.
func (p *workspacePool) release(entry *poolEntry) {
	p.mu.Lock()
	defer p.mu.Unlock()
	entry.refCount--
	if len(p.entries) <= maxWorkspaces {
		return
	}
	if i := slices.IndexFunc(p.entries, func(e *poolEntry) bool { return e.refCount == 0 }); i >= 0 {
		p.entries[i].workspace.Close()
		p.entries = slices.Delete(p.entries, i, i+1)
	}
}

// closeAll closes every workspace. No call may be in progress.
func (p *workspacePool) closeAll() {
	for _, entry := range p.entries {
		entry.workspace.Close()
	}
}
