package hashline

import (
	"cmp"
	"context"
	"io/fs"
	"path/filepath"
	"slices"
)

// A View selects how a file, or the matches of a search, are displayed. The zero
// View displays each line, or each matching line, with its anchor.
type View string

// The views, and the calls that accept each.
const (
	ViewOutline View = "outline" // Read: the first and last row of each definition
	ViewBlock   View = "block"   // Read: the whole definition around Offset. Grep: the one around each match
	ViewText    View = "text"    // Read: plain text, with no anchors
	ViewCount   View = "count"   // Grep: the number of occurrences in each file
)

// ReadOptions selects a page of a file. The zero value selects the whole file.
type ReadOptions struct {
	Offset int // the first line, counted from 1; 0 means 1, and -n means the nth line from the end
	Limit  int // the maximum number of lines; 0 for no limit
	// MaxBytes limits the size of the page, and truncates lines at 2,000 bytes
	// (at the page size if Limit is 1). 0 means no limit. A page always has at
	// least one row, even if it then exceeds a MaxBytes under 300.
	MaxBytes int
	View     View
	// ListFolder makes a read of a directory list its entries, instead of
	// failing. Offset and Limit then count entries.
	ListFolder bool
}

// getFirstIndex returns the index that o.Offset selects among count lines or entries.
func (o *ReadOptions) getFirstIndex(count int) int {
	if o.Offset < 0 {
		return max(count+o.Offset, 0)
	}
	return max(o.Offset, 1) - 1
}

// Read returns the lines of a file with their anchors. It records which lines it
// displayed, so that [Apply] can locate them after the file has changed.
func Read(ctx context.Context, path string, opts ReadOptions) (*ReadResult, error) {
	return defaultWorkspace.Read(ctx, path, opts)
}

// Read is like the package-level [Read], within the workspace.
func (w *Workspace) Read(ctx context.Context, path string, opts ReadOptions) (*ReadResult, error) {
	switch {
	case opts.Limit < 0 || opts.MaxBytes < 0:
		return nil, errorf(ErrInvalid, "limits cannot be negative")
	case !slices.Contains([]View{"", ViewOutline, ViewBlock, ViewText}, opts.View):
		return nil, errorf(ErrInvalid, "invalid view %.40q for read. Use outline, block or text, or omit view", opts.View)
	}
	ctx = withCallCache(ctx)
	note := w.recoverCommit(ctx, false, &opts.MaxBytes)
	var result *ReadResult
	err := retryOnConcurrentWrite(ctx, func() (err error) {
		result, err = w.readPage(ctx, path, opts)
		return err
	})
	if err != nil {
		return nil, appendNote(w.describePathError(ctx, path, err), note)
	}
	result.reply += note
	return result, nil
}

// readPage makes one attempt at Read.
func (w *Workspace) readPage(ctx context.Context, path string, opts ReadOptions) (result *ReadResult, err error) {
	resolved, err := w.resolveAllowed(ctx, path, openForRead)
	if err != nil {
		return nil, err
	}
	if opts.ListFolder {
		if names, isDirectory, err := w.listDirectory(ctx, resolved); isDirectory {
			first := opts.getFirstIndex(len(names))
			if first > 0 && first >= len(names) {
				return nil, errorf(ErrInvalid, "offset %d is past the end: the directory has %s", opts.Offset, pluralize(len(names), "name"))
			}
			result = renderDirectory(names, first, opts.Limit, opts.MaxBytes)
			result.Path = resolved.path
			return result, cmp.Or(ctx.Err(), err)
		}
	}
	err = w.withHistory(ctx, resolved.path, func(history *fileHistory) error {
		backupPath, err := w.syncHistory(ctx, resolved, history)
		if err != nil {
			return err
		}
		t := history.text
		first := opts.getFirstIndex(t.lineCount())
		if first > 0 && first >= t.lineCount() {
			return errorf(ErrInvalid, "offset %d is past the end: the file has %s", opts.Offset, pluralize(t.lineCount(), "line"))
		}
		var notes []string
		if backupPath != "" {
			notes = append(notes, "[Note: "+formatBackupNote(backupPath)+".]")
		}
		if (opts.View == ViewOutline || opts.View == ViewBlock) && detectLanguage(resolved.name) == languageUnknown {
			notes = append(notes, indentationNote)
		}
		page := newPagePrinter(t, history.anchorHasher(w.anchorMode, false), opts.Limit, opts.MaxBytes, notes)
		switch opts.View {
		case ViewOutline:
			result = page.renderOutline(first, buildOutline(resolved.name, t))
		case ViewBlock:
			result = page.renderBlock(first, findDefinitions(resolved.name, t))
		case ViewText:
			result = page.renderText(first)
		default:
			result = page.renderRows(first)
		}
		result.Path = resolved.path
		if err := ctx.Err(); err != nil {
			return err // a canceled read records no line as displayed
		}
		if opts.View == ViewText {
			history.recordDisplayedText(newDisplayedLines(result.rows, false))
		} else {
			displayed := newDisplayedLines(result.rows, w.anchorMode.plain)
			displayed.spanHeads = result.spanHeads
			history.recordDisplayed(displayed)
		}
		return nil
	})
	return result, err
}

// listDirectory returns the sorted names in path, if it is a directory. The
// names of subdirectories, and of links to accessible directories, end in a slash.
func (w *Workspace) listDirectory(ctx context.Context, path resolvedPath) (names []string, isDirectory bool, err error) {
	dir, err := w.storage.openDirectory(ctx, path)
	if dir == nil || err != nil {
		return nil, false, err
	}
	defer dir.close()
	if w.isDenied(path.path, true) {
		return nil, true, errDenied
	}
	entries, err := dir.list()
	for i, entry := range entries {
		if entry.fileType != fs.ModeSymlink {
			continue
		}
		linkPath := filepath.Join(path.path, entry.name)
		if target, err := w.resolvePath(ctx, linkPath); err == nil && !target.isOutside && w.isSearchableDirectory(ctx, linkPath) {
			entries[i].fileType |= fs.ModeDir
		}
	}
	slices.SortFunc(entries, compareEntries)
	for _, entry := range entries {
		if !w.isHidden(path.path, entry) && !w.isHidden(path.requested, entry) {
			names = append(names, formatEntryName(entry))
		}
	}
	return names, true, err
}
