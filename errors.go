package hashline

import (
	"errors"
	"fmt"
	"io/fs"
	"strconv"
	"strings"
	"syscall"
	"unicode/utf16"
	"unicode/utf8"
)

// The sentinel errors, for use with [errors.Is]. In addition, a missing file matches [fs.ErrNotExist],
// an existing file for [OpCreate] matches [fs.ErrExist], and a read-only or denied file matches
// [fs.ErrPermission].
var (
	// ErrStale means that an anchored line no longer exists, that the edit conflicts with a change that
	// its author may not have seen, or that the edit has already been applied.
	ErrStale = errors.New("stale anchor")
	// ErrOverlap means that two edits of a batch change the same text.
	ErrOverlap = errors.New("edits overlap")
	// ErrAmbiguous means that an anchor, an old text or a new text has two interpretations.
	ErrAmbiguous = errors.New("ambiguous edit")
	// ErrNoMatch means that an edit's old text was not found.
	ErrNoMatch = errors.New("old text not found")
	// ErrLossy means that an edit would destroy text that its author did not see or omitted from the new text.
	ErrLossy = errors.New("edit would lose text")
	// ErrInvalid means that an argument is malformed, that a path names
	// something other than a regular file, or that a call exceeds a limit.
	ErrInvalid = errors.New("invalid argument")
	// ErrBinary means that a file is not text.
	ErrBinary = errors.New("binary file")
	// ErrTooLarge means that a file is, or would be, over 256 MiB.
	ErrTooLarge = errors.New("file too large")
	// ErrOutside means that a path is outside the directories of a [Workspace].
	ErrOutside = errors.New("path outside the workspace")
)

// An EditError is the error of one edit in a refused batch. The error that [Apply] returns wraps an
// EditError for each edit that failed.
type EditError struct {
	Index   int    // the 0-based index of the edit in the batch; messages number edits from 1
	Path    string // the path of the file that contains Current, as given in the edit; "" if unknown
	Err     error  // wraps ErrStale, ErrOverlap, ErrAmbiguous, …
	Current []Line // the lines now at the edit's position, with anchors for a retry
}

// Error returns the edit's number and its error.
func (e *EditError) Error() string { return fmt.Sprintf("edit %d: %v", e.Index+1, e.Err) }

// Unwrap returns e.Err.
func (e *EditError) Unwrap() error { return e.Err }

// A messageError is an error with a complete user-facing message. causes is used only by errors.Is and
// errors.As, and is not printed.
type messageError struct {
	message string
	causes  []error
}

func (e *messageError) Error() string   { return e.message }
func (e *messageError) Unwrap() []error { return e.causes }

// errorf returns a messageError that wraps cause.
func errorf(cause error, format string, args ...any) error {
	return &messageError{fmt.Sprintf(format, args...), []error{cause}}
}

// invalidf returns a messageError that wraps ErrInvalid.
func invalidf(format string, args ...any) error { return errorf(ErrInvalid, format, args...) }

// joinErrors is like errors.Join, but keeps the messages on one line.
func joinErrors(errs ...error) error {
	if err := errors.Join(errs...); err != nil {
		return errorf(err, "%s", strings.ReplaceAll(err.Error(), "\n", "; "))
	}
	return nil
}

// refusalPrefix begins the message of every refused edit, since some clients drop the error flag.
const refusalPrefix = "Nothing was written: "

// formatPath returns path as replies display it. The path is quoted if it has invisible characters,
// and is prefixed with "./" if it could be mistaken for a row or a note.
func formatPath(path string) string {
	if utf8.ValidString(path) && !strings.ContainsFunc(path, isInvisible) && path == strings.TrimSpace(path) {
		if resemblesReplyLine(path) {
			return "./" + path
		}
		return path
	}
	quoted := []byte{'"'}
	for _, r := range path {
		switch {
		case r == '"' || r == '\\':
			quoted = append(quoted, '\\', byte(r))
		case isInvisible(r):
			for _, unit := range utf16.AppendRune(nil, r) { // use JSON escapes, so that a model can copy the path into a tool call
				quoted = fmt.Appendf(quoted, `\u%04x`, unit)
			}
		default:
			quoted = utf8.AppendRune(quoted, r)
		}
	}
	return string(quoted) + `"`
}

// isInvisible reports whether r is non-printable or a combining accent. Some file systems decompose an
// accented letter into a base letter and a combining accent.
func isInvisible(r rune) bool {
	isCombiningAccent := 0x300 <= r && r <= 0x36F
	return isCombiningAccent || !strconv.IsPrint(r)
}

// resemblesReplyLine reports whether a line that begins with path could be mistaken
// for a row, a note or a headline.
func resemblesReplyLine(path string) bool {
	if afterNumber := strings.TrimLeft(path, "0123456789"); afterNumber != path {
		return strings.HasPrefix(afterNumber, "#")
	}
	return hasAnyPrefix(path, ">", "+", "-", "[", "<", `"`, "…", "...", "Note:", "No matches", "No files", "Nothing was", "Edit ", "Total:")
}

// formatShortPath is like formatPath, but truncates path to about its last 200 bytes.
func formatShortPath(path string) string {
	const maxBytes = 200
	if len(path) > maxBytes {
		path = ".../" + path[runeStart(path, len(path)-maxBytes):]
	}
	return formatPath(path)
}

// describePathError wraps err with a message that includes path, the cause and, for common causes, a
// suggested fix.
func describePathError(path string, err error) error {
	path = formatShortPath(path)
	cause := err
	if pathErr, ok := err.(*fs.PathError); ok {
		cause = pathErr.Err // omit pathErr.Path, which is a resolved or relative path and not the one that the caller passed
	}
	_, hasMessage := err.(*messageError)
	switch {
	case hasMessage:
	case errors.Is(err, fs.ErrNotExist):
		return errorf(err, "%s: no such file or directory. Check the path", path)
	case errors.Is(err, syscall.ENOTDIR):
		return errorf(err, "%s: a component of the path is not a directory. Check the path", path)
	case errors.Is(err, fs.ErrPermission):
		return errorf(err, "%s: permission denied. Ask its owner for access", path)
	}
	return errorf(err, "%s: %v", path, cause)
}

// pluralize returns count and noun, as in "1 line" or "2 lines".
func pluralize(count int, noun string) string {
	if count != 1 {
		noun += "s"
	}
	return fmt.Sprint(count, " ", noun)
}
