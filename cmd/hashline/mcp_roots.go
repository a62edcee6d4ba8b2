// This file determines the root directories in which a tool call runs. The server
// requests the client's roots on every call, since a client may switch to a git
// worktree without a notification. A call keeps its queue position while it waits.

package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

const (
	// rootsTimeout is how long a call waits for the client's roots.
	rootsTimeout = 5 * time.Second

	listRootsMethod = "roots/list"
	rootsInputKey   = "roots"   // the key in inputRequests and inputResponses
	rootsIDPrefix   = `"roots-` // the prefix of a roots/list request's ID, as JSON
)

// shouldRequestRoots reports whether the server must request the client's roots
// before it runs req.
func (s *server) shouldRequestRoots(req *request) bool {
	supportsRoots := s.clientSupportsRoots
	if req.isStateless() {
		supportsRoots = req.Meta.Capabilities.Roots != nil
	}
	return supportsRoots && !req.isRetry() && s.resolver.needsClientRoots()
}

// runAfterRootsRequest obtains the roots as the handshake revisions specify: it starts
// a goroutine that sends a roots/list request, waits for the response, and runs call.
func (s *server) runAfterRootsRequest(call *toolCall, ticket queueTicket) {
	s.rootsRequestCount++
	id := rootsIDPrefix + strconv.Itoa(s.rootsRequestCount) + `"`
	waitForRoots := s.rootsResponses.register(id)
	s.callGoroutines.Go(func() {
		s.writer.writeMessage(outgoingMessage{ID: json.RawMessage(id), Method: listRootsMethod})
		roots, ok := waitForRoots(call.ctx)
		if !ok && call.ctx.Err() == nil { // a cancelled call needs no roots
			roots = s.resolver.resolveTimeout()
		}
		call.roots = roots
		s.runCall(call, ticket)
	})
}

// handleRootsResponse passes the response m to the call that waits for it. A response
// that arrives after the timeout can still determine the rootsState.
func (s *server) handleRootsResponse(m *incomingMessage) {
	if id := string(m.ID); strings.HasPrefix(id, rootsIDPrefix) {
		s.rootsResponses.deliver(id, s.resolver.resolveResult(m.Result))
	}
}

// runAfterInputRequired obtains the roots as the stateless revision specifies: it
// responds to call with input_required, and the client retries the call with its roots.
//
// Retries may arrive in any order, so ticket is reserved for this call's retry. The
// retry may never arrive, so the reservation expires after rootsTimeout, and a later
// retry is enqueued as a new call.
func (s *server) runAfterInputRequired(call *toolCall, ticket queueTicket) {
	s.rootsRequestCount++
	requestState := strconv.Itoa(s.rootsRequestCount)
	waitForRetry := s.retries.register(makeRetryKey(requestState, call.Name))
	s.sendResult(call.request, result{InputRequests: map[string]inputRequest{rootsInputKey: {Method: listRootsMethod}}, RequestState: requestState})
	s.callGoroutines.Go(func() {
		retry, ok := waitForRetry(call.ctx)
		s.activeCalls.remove(call)
		if ok {
			s.runCall(retry, ticket)
		} else {
			ticket.runInOrder(func() {})
		}
	})
}

// isRetry reports whether r is a call that the client resent after input_required.
func (r *request) isRetry() bool {
	hasRetryFields := r.RequestState != "" || r.InputResponses[rootsInputKey] != nil
	return r.isStateless() && hasRetryFields
}

// makeRetryKey returns the key in server.retries. It includes toolName, so that an
// edit cannot run with the ticket of a read.
func makeRetryKey(requestState, toolName string) string { return requestState + " " + toolName }

// A waiterMap passes values from the client to the goroutines that wait for them,
// at most one value for each key. It is safe for concurrent use.
type waiterMap[T any] struct {
	mu       sync.Mutex
	channels map[string]chan T
}

// register adds a waiter for key, and returns a function that blocks until its value
// is delivered. That function returns false after rootsTimeout, when its context is
// done, or when cancelAll is called.
func (m *waiterMap[T]) register(key string) (wait func(context.Context) (T, bool)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.channels == nil {
		m.channels = map[string]chan T{}
	}
	ch := make(chan T, 1)
	m.channels[key] = ch
	return func(ctx context.Context) (T, bool) {
		ctx, cancel := context.WithTimeout(ctx, rootsTimeout)
		defer cancel()
		stop := context.AfterFunc(ctx, func() {
			if ch := m.remove(key); ch != nil {
				close(ch)
			}
		})
		defer stop()
		value, ok := <-ch
		return value, ok
	}
}

// deliver reports whether key has a waiter. If so, that waiter is guaranteed to
// receive value.
func (m *waiterMap[T]) deliver(key string, value T) bool {
	ch := m.remove(key)
	if ch != nil {
		ch <- value
	}
	return ch != nil
}

// remove deletes and returns the channel for key, or returns nil. Only the caller that
// obtains a channel may send on it or close it, so a delivery cannot race with a timeout.
func (m *waiterMap[T]) remove(key string) chan T {
	m.mu.Lock()
	defer m.mu.Unlock()
	ch := m.channels[key]
	delete(m.channels, key)
	return ch
}

// cancelAll unblocks every waiter. The server calls it when no more input can arrive.
func (m *waiterMap[T]) cancelAll() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, ch := range m.channels {
		close(ch)
	}
	clear(m.channels)
}

// workingDir is the path of the working directory in every list of roots.
const workingDir = "."

// A rootsOutcome is either the roots in which a call runs, or the error that refuses it.
type rootsOutcome struct {
	dirs []rootDir // relative paths resolve against dirs[0]
	err  error
}

// A rootDir is the path of a root and the identity of its directory. A worktree that
// is deleted and recreated has the same path, but is a different rootDir.
type rootDir struct {
	path string
	info fs.FileInfo // nil if the client listed a path that is not a directory
}

func statRootDir(path string) (rootDir, error) {
	info, err := os.Stat(path)
	if err == nil && !info.IsDir() {
		err = errors.New("not a directory")
	}
	if err != nil {
		return rootDir{}, fmt.Errorf("cannot use %s as a workspace root: %w", path, err)
	}
	return rootDir{path, info}, nil
}

func (d rootDir) equal(other rootDir) bool {
	return d.path == other.path && os.SameFile(d.info, other.info)
}

func (d rootDir) isMissing() bool { return d.info == nil }

// isWorktree reports whether d is a linked git worktree, whose .git is a regular file.
func (d rootDir) isWorktree() bool {
	info, err := os.Lstat(filepath.Join(d.path, ".git"))
	return err == nil && info.Mode().IsRegular()
}

// isWithin reports whether d is dir or a descendant of dir.
func (d rootDir) isWithin(dir rootDir) bool {
	for path := resolvePath(d.path); ; path = filepath.Dir(path) {
		if info, err := os.Stat(path); err == nil && os.SameFile(info, dir.info) {
			return true
		}
		if isFileSystemRoot(path) {
			return false
		}
	}
}

// resolvePath returns the absolute form of path, without symbolic links. path need not exist.
func resolvePath(path string) string {
	path, _ = filepath.Abs(path)
	if resolved, err := filepath.EvalSymlinks(path); err == nil || isFileSystemRoot(path) {
		return cmp.Or(resolved, path)
	}
	return filepath.Join(resolvePath(filepath.Dir(path)), filepath.Base(path))
}

func resolvePaths(paths []string) (resolved []string) {
	for _, path := range paths {
		resolved = append(resolved, resolvePath(path))
	}
	return resolved
}

// isFileSystemRoot reports whether the absolute path has no parent, like / or C:\.
func isFileSystemRoot(path string) bool { return path == filepath.Dir(path) }

// A rootsState says whether the server uses the client's roots. The last two states
// are final.
type rootsState int

const (
	rootsUnknown    rootsState = iota // the client has listed no root within the working directory
	rootsTimedOut                     // like rootsUnknown, and the last roots/list request timed out
	rootsFromClient                   // each call runs in the client's roots
	rootsFixed                        // each call runs in the roots from --root
)

// A rootsResolver chooses the roots of each call. It is a state machine, which enters
// rootsFromClient when the client lists the working directory or a directory inside it.
//
// Until then, calls run in defaultRoots, as for a client without the roots capability:
// a server that was started in a subdirectory of the client's root stays there. In
// rootsFromClient, a call for which the client lists no usable root is refused. The
// client may have switched directories, so a guess could edit the wrong checkout.
type rootsResolver struct {
	// immutable
	defaultRoots []rootDir // from --root, or else the working directory
	hasNoDefault bool      // the working directory is a file system root, so no call runs in defaultRoots

	mu        sync.Mutex
	state     rootsState
	lastRoots []rootDir // the client's last non-empty list in rootsFromClient, base directory first
}

var errNoRoots = errors.New("the client did not report a usable root directory. Retry; if the error persists, ask the user to start hashline mcp with --root")

var errNoDefaultRoot = errors.New("the server was started in the file system root, and the client reports no root directory. Ask the user to start hashline mcp with --root")

// newRootsResolver returns a resolver that is fixed to paths. If paths is empty, it
// defaults to the working directory, and the client's roots may override that.
func newRootsResolver(paths []string) (*rootsResolver, error) {
	r := &rootsResolver{state: rootsFixed}
	if len(paths) == 0 {
		r.state = rootsUnknown
		r.hasNoDefault = isFileSystemRoot(resolvePath(workingDir)) // where desktop applications start their servers
		paths = []string{workingDir}
	}
	for _, path := range paths {
		dir, err := statRootDir(path)
		if err != nil {
			return nil, err
		}
		r.defaultRoots = append(r.defaultRoots, dir)
	}
	return r, nil
}

// needsClientRoots reports whether the next call should request the client's roots.
func (r *rootsResolver) needsClientRoots() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.state == rootsUnknown || r.state == rootsFromClient
}

// resolveDefault returns the roots for a call for which the client has listed none.
func (r *rootsResolver) resolveDefault() rootsOutcome {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.selectRootsLocked(nil)
}

// resolveResult updates the state with data, the client's result for roots/list, and
// returns the roots for the call. data is nil if the client returned an error.
func (r *rootsResolver) resolveResult(data json.RawMessage) rootsOutcome {
	clientRoots := r.statClientRoots(data)

	r.mu.Lock()
	defer r.mu.Unlock()
	if r.state == rootsUnknown || r.state == rootsTimedOut {
		r.state = rootsUnknown
		if slices.ContainsFunc(clientRoots, r.isInWorkingDir) {
			r.state = rootsFromClient
		}
	}
	return r.selectRootsLocked(clientRoots)
}

// resolveTimeout returns the roots for a call whose roots/list request timed out. Outside
// rootsFromClient, the client gets no more requests until it responds, so only its
// first calls are delayed.
func (r *rootsResolver) resolveTimeout() rootsOutcome {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.state == rootsUnknown {
		r.state = rootsTimedOut
	}
	return r.selectRootsLocked(nil)
}

// isInWorkingDir reports whether root is within the working directory. A file system
// root counts as containing every root, also one on another volume.
func (r *rootsResolver) isInWorkingDir(root rootDir) bool {
	return r.hasNoDefault || root.isWithin(r.defaultRoots[0])
}

// selectRootsLocked returns clientRoots or r.defaultRoots, according to r.state. The
// caller must hold r.mu.
func (r *rootsResolver) selectRootsLocked(clientRoots []rootDir) rootsOutcome {
	switch {
	case r.state != rootsFromClient && r.hasNoDefault:
		return rootsOutcome{err: errNoDefaultRoot}
	case r.state != rootsFromClient:
		return rootsOutcome{dirs: r.defaultRoots}
	case len(clientRoots) == 0:
		return rootsOutcome{err: errNoRoots}
	}
	base := r.selectBaseLocked(clientRoots)
	hasBasePath := func(root rootDir) bool { return root.path == base.path }
	r.lastRoots = append([]rootDir{base}, slices.DeleteFunc(clientRoots, hasBasePath)...)
	if base.isMissing() { // another root would move relative paths into another project
		return rootsOutcome{err: errNoRoots}
	}
	return rootsOutcome{dirs: slices.DeleteFunc(slices.Clone(r.lastRoots), rootDir.isMissing)}
}

// selectBaseLocked returns the element of roots against which relative paths resolve.
// The protocol gives roots no order, and some clients sort them. So each criterion in
// turn narrows the candidates, unless none meets it. The caller must hold r.mu.
func (r *rootsResolver) selectBaseLocked(roots []rootDir) rootDir {
	findLastIndex := func(root rootDir) int {
		return slices.IndexFunc(r.lastRoots, func(last rootDir) bool { return last.path == root.path })
	}
	criteria := []func(rootDir) bool{
		func(root rootDir) bool { return root.path == workingDir },
		func(root rootDir) bool { return findLastIndex(root) == 0 }, // the previous base
		func(root rootDir) bool { return findLastIndex(root) < 0 },  // its replacement
		rootDir.isWorktree,
		r.isInWorkingDir,
	}
	for _, meetsCriterion := range criteria {
		if len(roots) == 1 {
			break
		}
		candidates := slices.DeleteFunc(slices.Clone(roots), func(root rootDir) bool { return !meetsCriterion(root) })
		if len(candidates) > 0 {
			roots = candidates
		}
	}
	return roots[0]
}

// statClientRoots returns the distinct local paths in data, a result for roots/list,
// sorted. It returns nil if data is invalid.
func (r *rootsResolver) statClientRoots(data json.RawMessage) (dirs []rootDir) {
	var list listRootsResult
	if json.Unmarshal(data, &list) != nil {
		return nil
	}
	for _, root := range list.Roots {
		if dir := r.statRootURI(root.URI); dir.path != "" && !slices.ContainsFunc(dirs, dir.equal) {
			dirs = append(dirs, dir)
		}
	}
	slices.SortFunc(dirs, func(a, b rootDir) int { return strings.Compare(a.path, b.path) })
	return dirs
}

// statRootURI returns the root that uri names, or the zero value if uri is not a local
// path. Every path or symlink to the working directory yields r.defaultRoots[0].
func (r *rootsResolver) statRootURI(uri string) (missing rootDir) {
	// Some clients prefix a path with file:// and do not percent-encode it, so also
	// try uri without decoding.
	unescaped, _ := url.PathUnescape(uri)
	for _, candidate := range []string{unescaped, uri} {
		path := filepath.Clean(parseFileURI(candidate, runtime.GOOS == "windows"))
		if !filepath.IsAbs(path) {
			continue
		}
		switch dir, err := statRootDir(path); {
		case err != nil:
			missing.path = cmp.Or(missing.path, path)
		case os.SameFile(dir.info, r.defaultRoots[0].info):
			return r.defaultRoots[0]
		default:
			return dir
		}
	}
	return missing
}

// parseFileURI returns the slash-separated path of uri, which is already unescaped.
// It returns "" if uri is not a file URI that is valid on the platform.
func parseFileURI(uri string, isWindows bool) string {
	scheme, path, _ := strings.Cut(uri, ":")
	if !strings.EqualFold(scheme, "file") {
		return ""
	}
	if isWindows {
		path = strings.ReplaceAll(path, `\`, "/")
	}
	if strings.HasPrefix(path, "///") {
		path = strings.TrimPrefix(path, "//")
	} else if strings.HasPrefix(path, "//localhost/") {
		path = strings.TrimPrefix(path, "//localhost")
	}
	trimmed := strings.TrimLeft(path, "/")
	switch {
	case isWindows && len(trimmed) >= 2 && trimmed[1] == ':': // a drive letter
		return trimmed
	case !isWindows && strings.HasPrefix(path, "//"): // a UNC path, which only Windows supports
		return ""
	}
	return path
}
