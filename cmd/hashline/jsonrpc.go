// This file implements JSON-RPC 2.0 with newline-delimited messages.

package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"sync"
)

const maxMessageBytes = 16 << 20

// Error codes. MCP defines codeUnsupportedVersion, and JSON-RPC the others.
const (
	codeParseError         = -32700
	codeInvalidRequest     = -32600
	codeMethodNotFound     = -32601
	codeInvalidParams      = -32602
	codeUnsupportedVersion = -32022
)

// An incomingMessage is a request, a notification (ID is nil) or a response (Method
// is empty).
type incomingMessage struct {
	Version string          `json:"jsonrpc"`
	ID      json.RawMessage `json:"id"` // raw, since a number may not fit in a float64
	Method  string          `json:"method"`
	Params  json.RawMessage `json:"params"`
	Result  json.RawMessage `json:"result"`
	Error   json.RawMessage `json:"error"`

	parseErr *rpcError // if not nil, the message is invalid, and only ID is meaningful
}

// An outgoingMessage is a request or a response. An error response to no particular
// request omits ID: JSON-RPC specifies null, but MCP forbids that.
type outgoingMessage struct {
	Version string          `json:"jsonrpc"`
	ID      json.RawMessage `json:"id,omitempty"`
	Method  string          `json:"method,omitempty"`
	Result  *result         `json:"result,omitempty"`
	Error   *rpcError       `json:"error,omitempty"`
}

// An rpcError is the error object of a response.
type rpcError struct {
	Code    int             `json:"code"`
	Message string          `json:"message"`
	Data    json.RawMessage `json:"data,omitempty"`
}

// newInvalidMessage returns a message with parseErr set. It keeps id only if that is
// valid in the error response.
func newInvalidMessage(id json.RawMessage, code int, reason string) *incomingMessage {
	if !isValidID(id) {
		id = nil
	}
	return &incomingMessage{ID: id, parseErr: &rpcError{Code: code, Message: reason}}
}

// isValidID reports whether id is a JSON string or number.
func isValidID(id json.RawMessage) bool {
	return len(id) > 0 && bytes.ContainsAny(id[:1], `"-0123456789`)
}

// readMessage parses the next non-blank line of r. It returns an error only if r
// does: a malformed or oversized line is a message with parseErr set.
func readMessage(r *bufio.Reader) (*incomingMessage, error) {
	for {
		line, isPrefix, err := readLine(r)
		if len(line) > maxMessageBytes {
			return skipOversizedMessage(r, line, isPrefix), nil
		}
		line = bytes.TrimSpace(bytes.TrimPrefix(line, []byte(byteOrderMark)))
		if len(line) > 0 {
			return parseMessage(line), nil
		}
		if err != nil {
			return nil, err
		}
	}
}

// readLine is like r.ReadLine, but returns a prefix of the line only after reading
// more than maxMessageBytes.
func readLine(r *bufio.Reader) (line []byte, isPrefix bool, err error) {
	for {
		var chunk []byte
		chunk, isPrefix, err = r.ReadLine()
		line = append(line, chunk...)
		if !isPrefix || len(line) > maxMessageBytes {
			return line, isPrefix, err
		}
	}
}

func parseMessage(line []byte) *incomingMessage {
	m := &incomingMessage{}
	err := json.Unmarshal(line, m)
	hasOutcome := m.Result != nil || m.Error != nil
	hasInvalidID := m.ID != nil && !isValidID(m.ID)
	switch {
	case errors.As(err, new(*json.SyntaxError)):
		return newInvalidMessage(m.ID, codeParseError, err.Error())
	case m.Method == "" && hasOutcome:
		// Even a malformed response must not receive an error response.
	case err != nil || m.Version != "2.0" || m.Method == "" || hasInvalidID:
		return newInvalidMessage(m.ID, codeInvalidRequest, `a message is one object, with "jsonrpc": "2.0", a method, and a string or number as its id`)
	}
	return m
}

// skipOversizedMessage discards a line longer than maxMessageBytes, and returns an
// invalid message with the ID for the error response. prefix is the part of the line
// that has been read, and isPrefix reports whether r has more of it.
func skipOversizedMessage(r *bufio.Reader, prefix []byte, isPrefix bool) *incomingMessage {
	var s headerScanner
	s.scanChunk(prefix)
	for isPrefix {
		var chunk []byte
		chunk, isPrefix, _ = r.ReadLine() // an error recurs on the next read
		s.scanChunk(chunk)
	}
	id := s.header.ID
	if s.header.Method == "" {
		id = nil // a response's ID belongs to the server, and matches no request of the client
	}
	return newInvalidMessage(id, codeInvalidRequest, "the message exceeds the limit of 16 MiB")
}

// maxHeaderMemberBytes is the size from which a headerScanner skips a member.
const maxHeaderMemberBytes = 4 << 10

// A headerScanner decodes the small top-level members of a message, such as id and
// method, from a stream of chunks. It buffers one member at a time, so it uses
// constant memory for a message of any size.
type headerScanner struct {
	header incomingMessage // the members decoded so far

	// scanning state
	member   []byte // the current member, truncated to maxHeaderMemberBytes
	depth    int    // bracket nesting depth; 1 for the top-level members
	inString bool
	escaped  bool // the previous byte began an escape sequence
}

func (s *headerScanner) scanChunk(chunk []byte) {
	for _, b := range chunk {
		wasInObject := s.depth > 0
		s.updateState(b)
		isMemberSeparator := b == ',' && s.depth == 1 && !s.inString
		switch {
		case !wasInObject:
		case s.depth == 0 || isMemberSeparator:
			s.flushMember()
		case len(s.member) < maxHeaderMemberBytes:
			s.member = append(s.member, b)
		}
	}
}

// updateState updates depth, inString and escaped for the next input byte, b.
func (s *headerScanner) updateState(b byte) {
	switch {
	case s.escaped:
		s.escaped = false
	case b == '"':
		s.inString = !s.inString
	case s.inString:
		s.escaped = b == '\\'
	case b == '{' || b == '[':
		s.depth++
	case b == '}' || b == ']':
		s.depth--
	}
}

// flushMember decodes s.member into s.header, unless it is truncated or malformed.
func (s *headerScanner) flushMember() {
	if len(s.member) < maxHeaderMemberBytes {
		json.Unmarshal([]byte("{"+string(s.member)+"}"), &s.header)
	}
	s.member = s.member[:0]
}

// A messageWriter writes messages to out. It is safe for concurrent use.
type messageWriter struct {
	mu  sync.Mutex
	out io.Writer
}

// writeMessage writes m as one line. It ignores write errors: they mean that the
// client has disconnected, and EOF on the input will stop the server.
func (w *messageWriter) writeMessage(m outgoingMessage) {
	m.Version = "2.0"
	w.mu.Lock()
	defer w.mu.Unlock()
	encoder := json.NewEncoder(w.out)
	encoder.SetEscapeHTML(false)
	encoder.Encode(m)
}
