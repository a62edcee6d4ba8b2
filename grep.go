package hashline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
)

// A search has four stages:
//
//  1. A treeWalker lists the files in path order (grep_walk.go).
//  2. A fileScanner returns the rows of each file as data, with their output
//     size but without hashes (grep_scan.go).
//  3. A grepPaginator selects the rows that fit Offset, Limit and MaxBytes.
//  4. recordMatches computes the hashes of those rows, and updates the ledger.
//
// Nothing is formatted until the caller asks for GrepResult.String.

// GrepOptions restricts a search. The zero value returns every matching line
// under the working directory, or under the workspace's root.
type GrepOptions struct {
	// Path is a file or directory. It is searched even if ignore rules match it.
	// If it does not exist, it may be a glob.
	Path string
	// Glob selects files. Without a slash it matches names at any depth, and
	// with one it is relative to Path. It supports *, ?, [a-z], ** and {a,b}, and may
	// be a list, separated by commas or spaces. A glob that starts with ! excludes
	// instead. Glob never selects an ignored file. It follows a symbolic link to a
	// directory only before its first wildcard.
	Glob string
	// Type selects files by a comma-separated list of languages, such as "go,typescript",
	// or of extensions with their dot. An unknown name is an error.
	Type string

	IgnoreCase bool // of the pattern or, with NamesOnly, of Glob
	Literal    bool // the pattern is plain text
	WholeWord  bool // a match is neither preceded nor followed by a word character
	// Multiline lets a match span lines. \n then matches any line ending, CRLF included, and so
	// do \s, [^x] and (?s:.). Each line of a match is a matching line.
	Multiline bool

	NoIgnore  bool // also search ignored files and, where they are allowed, secrets
	FilesOnly bool // list the files that match, without rows
	NamesOnly bool // list the files that would be searched, including empty and binary ones; the pattern must be ""
	View      View // ViewBlock or ViewCount

	Context int // lines to display before and after each match
	Before  int // lines to display before each match; 0 means Context
	After   int // lines to display after each match; 0 means Context
	Offset  int // the first matching line to return, or the first file if there are no rows, counted from 1; 0 means 1
	Limit   int // the maximum number of matching lines, or files; 0 for no limit
	// MaxBytes limits the size of the result, and truncates lines at 2,000 bytes. 0
	// means no limit. A page always has at least one match, even if it then exceeds
	// a MaxBytes that is less than 250 plus the length of the path.
	MaxBytes int
}

// hasRows reports whether the result lists lines, and not only files.
func (o *GrepOptions) hasRows() bool { return !o.FilesOnly && !o.NamesOnly && o.View != ViewCount }

// Grep searches files line by line for a pattern, in time linear in their size.
// The syntax is that of package regexp, but \w and \b follow Unicode, and \<, \>
// and \uXXXX are supported. Each row has an anchor that [Apply] accepts.
// [ViewCount] counts as regexp's FindAll does.
//
// It skips what git ignores and does not track, what .ignore files match, .git
// itself, linked worktrees, paths that usually contain secrets (.env, .ssh, …),
// binary files and symbolic links.
// An unreadable file is listed in the result, and does not stop the search.
func Grep(ctx context.Context, pattern string, opts GrepOptions) (*GrepResult, error) {
	return defaultWorkspace.Grep(ctx, pattern, opts)
}

// Grep is like the package-level [Grep], within the workspace.
func (w *Workspace) Grep(ctx context.Context, pattern string, opts GrepOptions) (*GrepResult, error) {
	ctx = withCallCache(ctx)
	note := w.recoverCommit(ctx, false, &opts.MaxBytes)
	query, err := w.newGrepQuery(ctx, pattern, opts)
	if err != nil {
		return nil, appendNote(err, note)
	}
	paginator := newGrepPaginator(w, query)
	if err := paginator.addPath(ctx); err != nil {
		return nil, appendNote(w.describePathError(ctx, query.path, err), note)
	}
	// The ledger is updated last and cannot be interrupted, so that a canceled
	// search records no line as displayed.
	result, err := paginator.buildResult(context.WithoutCancel(ctx))
	if err == nil && note != "" {
		result.summary = strings.TrimPrefix(strings.TrimSuffix(result.summary, "\n")+note, "\n")
	}
	return result, err
}

// A grepQuery is the validated input of a search. All its scanners share it, and
// only copiedBytes changes.
type grepQuery struct {
	opts         GrepOptions
	patternText  string
	pattern      *searchPattern
	multiline    *textPattern // nil unless opts.Multiline is set
	requiresUTF8 bool         // the pattern may contain non-ASCII text, which it matches only in UTF-8
	path         string       // the file or directory to search
	filter       *globFilter
	hashLength   int

	stopsAtFirstMatch bool         // a streaming scan only tests whether a file matches
	copiedBytes       atomic.Int64 // by copyText
}

func (w *Workspace) newGrepQuery(ctx context.Context, pattern string, opts GrepOptions) (*grepQuery, error) {
	switch {
	case min(opts.Context, opts.Before, opts.After, opts.Offset, opts.Limit, opts.MaxBytes) < 0:
		return nil, errorf(ErrInvalid, "context, offset and limits cannot be negative")
	case opts.View != "" && opts.View != ViewBlock && opts.View != ViewCount:
		return nil, errorf(ErrInvalid, "invalid view %.40q for grep. Use block or count, or omit view", opts.View)
	case opts.NamesOnly && pattern != "":
		return nil, errorf(ErrInvalid, "the pattern must be empty when NamesOnly is set")
	case opts.NamesOnly, opts.FilesOnly && opts.View == ViewBlock:
		opts.View = ""
	}
	opts.Before, opts.After = cmp.Or(opts.Before, opts.Context), cmp.Or(opts.After, opts.Context)
	compiled, multiline, patternErr := compileGrepPattern(pattern, opts)
	typeFilter, typeErr := parseTypeFilter(opts.Type)
	filter, globErr := parseGlobFilter(w.escapeLiteralSpaces(ctx, opts))
	if err := cmp.Or(patternErr, typeErr, globErr); err != nil {
		return nil, err
	}
	path, pathFilter, err := w.chooseGrepPath(ctx, opts)
	if err != nil {
		return nil, err
	}
	if filter = filter.intersect(pathFilter); opts.NamesOnly && opts.IgnoreCase {
		filter.foldCase()
	}
	hasUnicodeEscape := strings.Contains(pattern, `\u`) || strings.Contains(pattern, `\x{`) || strings.Contains(pattern, `\p`)
	usesUnicodeEscape := hasUnicodeEscape && !opts.Literal
	listsFiles := opts.FilesOnly && opts.View != ViewCount
	return &grepQuery{
		opts:         opts,
		patternText:  pattern,
		pattern:      compiled,
		multiline:    multiline,
		requiresUTF8: usesUnicodeEscape || !isASCII(pattern),
		path:         path,
		filter:       filter.intersect(typeFilter),
		hashLength:   w.anchorMode.hashLength,

		stopsAtFirstMatch: listsFiles || opts.View == ViewBlock,
	}, nil
}

// compileGrepPattern compiles pattern. The textPattern is nil unless opts.Multiline is set.
func compileGrepPattern(pattern string, opts GrepOptions) (*searchPattern, *textPattern, error) {
	patternOpts := patternOptions{literal: opts.Literal, ignoreCase: opts.IgnoreCase, wholeWord: opts.WholeWord}
	if !opts.Multiline {
		compiled, err := compilePattern(pattern, patternOpts)
		return compiled, nil, err
	}
	multiline, err := compileTextPattern(pattern, patternOpts)
	if err != nil {
		return nil, nil, err
	}
	return multiline.searchPattern, multiline, nil
}

// escapeLiteralSpaces returns opts.Glob. If its text before the first wildcard has a directory
// with spaces that exists, those spaces are escaped, so that they do not separate globs.
func (w *Workspace) escapeLiteralSpaces(ctx context.Context, opts GrepOptions) string {
	literal := opts.Glob[:strings.IndexAny(opts.Glob+"*", "*?[{,")]
	dir := literal[:strings.LastIndexByte(literal, '/')+1]
	if !strings.Contains(dir, " ") || !w.isReadable(ctx, filepath.Join(opts.Path, dir)) {
		return opts.Glob
	}
	return strings.ReplaceAll(dir, " ", "[ ]") + opts.Glob[len(dir):]
}

// chooseGrepPath returns the file or directory to search, and the filter for any
// glob in opts.Path. Models often pass a glob as the path, or a path as the glob.
func (w *Workspace) chooseGrepPath(ctx context.Context, opts GrepOptions) (string, *globFilter, error) {
	path := cmp.Or(opts.Path, ".")
	if glob := w.convertPathList(ctx, path); glob != "" {
		return "", nil, invalidf("path must be one file or directory. To search several, omit path, and set glob to %s", glob)
	}
	if dir, glob := splitGlob(filepath.ToSlash(path)); glob != "" && !w.isReadable(ctx, path) {
		filter, err := parseGlobFilter(glob)
		return dir, filter, err
	}
	// An absolute glob may name an allowed directory outside the root.
	if dir, _ := splitGlob(filepath.ToSlash(opts.Glob)); opts.Path == "" && filepath.IsAbs(dir) && w.isReadable(ctx, dir) {
		root, _ := w.resolvePath(ctx, ".")
		resolved, _ := w.resolvePath(ctx, dir)
		if _, inRoot := relativePath(root.path, resolved.path); !inRoot {
			return dir, nil, nil
		}
	}
	return path, nil, nil
}

// convertPathList returns the glob for the paths in list, or "" unless list is not a path
// itself, and names several that exist. Punctuation or spaces separate them, as in a JSON array.
func (w *Workspace) convertPathList(ctx context.Context, list string) string {
	const maxPathCount = 100
	paths := strings.FieldsFunc(list, func(r rune) bool { return strings.ContainsRune(" \t\r\n,;|\"'", r) })
	if len(paths) < 2 || len(paths) > maxPathCount || strings.ContainsAny(list, "*?{") || w.isReadable(ctx, list) {
		return ""
	}
	var globs []string
	for _, path := range paths {
		glob := escapeGlob(filepath.ToSlash(filepath.Clean(path)))
		switch {
		case w.isSearchableDirectory(ctx, path):
			globs = append(globs, glob+"/**")
		case w.isReadable(ctx, path) && strings.Contains(glob, "/"):
			globs = append(globs, glob)
		case w.isReadable(ctx, path):
			globs = append(globs, "./"+glob) // not at any depth
		}
	}
	if len(globs) < 2 {
		return ""
	}
	return strings.Join(globs, ",")
}

// openSearchPath resolves path, and checks that a search may start there. The directory is
// nil if path is not one.
func (w *Workspace) openSearchPath(ctx context.Context, path string) (directory, resolvedPath, error) {
	resolved, err := w.resolveAllowed(ctx, path, openForRead)
	if err := cmp.Or(ctx.Err(), err); err != nil {
		return nil, resolved, err
	}
	if err := w.checkSearchable(ctx, resolved); err != nil {
		return nil, resolved, err
	}
	dir, err := w.storage.openDirectory(ctx, resolved)
	return dir, resolved, err
}

// isSearchableDirectory reports whether path leads to a directory where a search may start.
func (w *Workspace) isSearchableDirectory(ctx context.Context, path string) bool {
	dir, resolved, err := w.openSearchPath(ctx, path)
	if dir == nil || err != nil {
		return false
	}
	dir.close()
	return !w.isDenied(resolved.path, true)
}

// A resultLimit bounds the part of a result that is still to be collected.
type resultLimit struct {
	skipCount    int // matches to skip first
	maxMatches   int
	budget       outputBudget
	maxLineBytes int  // longer lines are truncated
	omitContext  bool // collect only matching lines: no context lines and no blocks
}

// afterHeading returns the limit that remains after the heading of file.
func (l resultLimit) afterHeading(file *GrepFile) resultLimit {
	l.budget = l.budget.minus(measureLines(file.formatHeading()))
	return l
}

// A fileOutcome says whether a search scanned a file, or why it did not.
type fileOutcome int

const (
	outcomeSearched fileOutcome = iota
	outcomeIgnored
	outcomeSecret
	outcomeOutsideGlob
	outcomeBinary
	outcomeSymlink
	outcomeWorktree
	outcomeSpecialFile
	outcomeTooLarge
	outcomeUnreadable
	fileOutcomeCount
)

var fileOutcomeLabels = [fileOutcomeCount]string{
	"searched", "ignored", "with secrets", "outside the glob", "binary", "links", "linked worktrees", "pipes or devices", "over 256 MiB", "unreadable",
}

// errPageFull stops a search whose result has reached Limit or MaxBytes.
var errPageFull = errors.New("the result page is full")

// A grepPaginator receives the matching files in path order, and keeps those of
// the requested page. Only the goroutine that called Grep uses it.
type grepPaginator struct {
	// Immutable.
	workspace *Workspace
	query     *grepQuery
	scanner   *fileScanner

	// Pagination state.
	remaining  resultLimit
	files      []*fileMatches
	matchCount int // matching lines in files, or len(files) if there are no rows
	truncated  bool

	// Totals, which include files outside the page.
	walkTotals
	nonUTF8Count     int // searched files with invalidUTF8 set
	unreadablePaths  []string
	totalFiles       int // that matched
	totalOccurrences int // in ViewCount
}

func newGrepPaginator(w *Workspace, query *grepQuery) *grepPaginator {
	const summaryBytes, headingBytes = 300, 100 // allowances for the final lines, and for the path above a row
	opts, reservedBytes := &query.opts, summaryBytes
	if query.filter != nil {
		reservedBytes += maxOmittedNoteBytes
	}
	return &grepPaginator{
		workspace: w,
		query:     query,
		scanner:   newFileScanner(query),
		remaining: resultLimit{
			skipCount:    max(opts.Offset, 1) - 1,
			maxMatches:   cmp.Or(opts.Limit, math.MaxInt),
			budget:       newOutputBudget(opts.MaxBytes, reservedBytes),
			maxLineBytes: max(computeMaxLineBytes(opts.MaxBytes, reservedBytes+headingBytes), minLineBytes),
		},
	}
}

// addPath searches query.path, which is a file or a directory, until the page is full.
func (p *grepPaginator) addPath(ctx context.Context) error {
	w, displayPath := p.workspace, p.query.path
	dir, path, err := w.openSearchPath(ctx, displayPath)
	if err != nil {
		return err
	}
	if dir != nil {
		err = p.addTree(ctx, dir, path)
	} else {
		var file *fileMatches
		if file, err = p.scanPath(ctx, path.path, displayPath, p.remaining.afterHeading(&GrepFile{Path: displayPath})); err == nil {
			err = p.addFile(ctx, file)
		}
	}
	if err == nil || err == errPageFull {
		return ctx.Err()
	}
	return err
}

// scanPath opens the resolved path, and scans it within limit.
func (p *grepPaginator) scanPath(ctx context.Context, path, displayPath string, limit resultLimit) (*fileMatches, error) {
	handle, err := p.workspace.storage.open(ctx, resolvedPath{path: path}, openForRead)
	if err != nil {
		return nil, err
	}
	defer handle.close()
	workerCount := min(runtime.GOMAXPROCS(0), maxStreamWorkers)
	if p.workspace.opts.FS != nil {
		workerCount = 1 // a panic in an FS must reach the caller, and stream workers do not recover
	}
	file, err := p.scanner.scanFile(ctx, handle.openReader, displayPath, limit, workerCount)
	if err == nil && file.hasMatch() {
		file.path = path
	}
	return file, err
}

// countError counts a file or directory that was skipped because of err.
func (p *grepPaginator) countError(displayPath string, err error) {
	switch {
	case errors.Is(err, ErrBinary):
		p.outcomeCounts[outcomeBinary]++
	case errors.Is(err, ErrTooLarge):
		p.outcomeCounts[outcomeTooLarge]++
	default:
		p.outcomeCounts[outcomeUnreadable]++
		p.unreadablePaths = append(p.unreadablePaths, displayPath)
	}
}

// addFile counts file as searched, and adds as many of its matches to the page as
// fit. It returns errPageFull if no later file is needed. In a result without rows,
// each file is one match.
func (p *grepPaginator) addFile(ctx context.Context, file *fileMatches) error {
	p.outcomeCounts[outcomeSearched]++
	if file.invalidUTF8 {
		p.nonUTF8Count++
	}
	if !file.hasMatch() {
		return nil
	}
	p.totalFiles++
	p.totalOccurrences += file.Count
	limit := p.remaining.afterHeading(&file.GrepFile)
	hasAllMatches := file.skippedCount == 0 && !file.truncated
	excludesHeading := p.matchCount > 0 && !limit.budget.fits(outputBudget{})
	switch {
	case hasAllMatches && file.matchCount <= limit.skipCount:
		p.remaining.skipCount -= file.matchCount
	case p.truncated || limit.maxMatches == 0 || excludesHeading:
		p.truncated = true
	default:
		file = p.fitFile(ctx, file, limit)
		p.remaining.skipCount -= file.skippedCount
		p.truncated = file.truncated
		if file.matchCount > 0 || len(file.batches) > 0 {
			p.files = append(p.files, file)
			p.chargeMatches(file.matchCount, limit.budget.minus(file.outputSize))
		}
	}
	if p.truncated && p.query.opts.View != ViewCount { // the totals of ViewCount need every file
		return errPageFull
	}
	return nil
}

// fitFile returns the matches of file within limit, and at least one if the page has none.
//
// If file was scanned with another limit, and the difference matters, it is
// scanned again. That happens only to files at the two ends of the page, and to
// skipped files that exceed a page. The result is empty if the file has since
// stopped matching or become unreadable, or if ctx is canceled.
func (p *grepPaginator) fitFile(ctx context.Context, file *fileMatches, limit resultLimit) *fileMatches {
	path, displayPath := file.path, file.Path
	var err error
	fits := file.limit.skipCount == limit.skipCount && file.matchCount <= limit.maxMatches && limit.budget.fits(file.outputSize)
	if !fits && p.query.opts.hasRows() {
		file, err = p.scanPath(ctx, path, displayPath, limit)
	}
	if err == nil && file.truncated && file.matchCount == 0 && p.matchCount == 0 {
		// The first match does not fit, so no page would display it. Display it alone.
		limit.maxLineBytes = min(limit.maxLineBytes, max(limit.budget.bytes-maxRowOverhead, minLineBytes))
		limit.maxMatches, limit.omitContext, limit.budget = 1, true, newOutputBudget(0, 0)
		file, err = p.scanPath(ctx, path, displayPath, limit)
	}
	if err != nil {
		p.outcomeCounts[outcomeSearched]--
		p.countError(displayPath, err)
		return noMatches
	}
	return file
}

// chargeMatches counts matchCount more matches on the page, after which budget remains.
func (p *grepPaginator) chargeMatches(matchCount int, budget outputBudget) {
	p.matchCount += matchCount
	p.remaining.maxMatches -= matchCount
	p.remaining.budget = budget
}

// rescanText replaces the rows of file, which has changed since it was scanned,
// with those of its current text t. They may use the space of the old rows, plus
// what remains of the page.
func (p *grepPaginator) rescanText(ctx context.Context, file *fileMatches, t *text) error {
	limit := file.limit
	limit.skipCount, limit.maxMatches = file.skippedCount, file.matchCount
	limit.budget = file.outputSize.plus(p.remaining.budget)
	if !p.truncated {
		limit.maxMatches += p.remaining.maxMatches
	}
	rescanned, err := p.scanner.scanText(ctx, t, file.Path, limit)
	if err != nil {
		return err
	}
	p.chargeMatches(rescanned.matchCount-file.matchCount, limit.budget.minus(rescanned.outputSize))
	p.truncated = p.truncated || rescanned.truncated
	file.batches, file.matchCount = rescanned.batches, rescanned.matchCount
	return nil
}

// A search stores the text of the files that it displays in the ledger, so that
// their anchors can be relocated after an external change. Beyond these limits,
// in bytes, it stores only a digest. A search without MaxBytes is a program's,
// and may display any number of files.
const (
	maxRetainedFileBytes     = 1 << 20            // for each file
	maxRetainedBytes         = maxLedgerBytes / 4 // in total, with MaxBytes
	maxRetainedBytesUncapped = 1 << 20            // in total, without MaxBytes
)

// getRetentionLimit returns the total bytes of text that the search may store in the ledger.
func (o *GrepOptions) getRetentionLimit() int {
	if o.MaxBytes > 0 {
		return maxRetainedBytes
	}
	return maxRetainedBytesUncapped
}

// buildResult records the page in the ledger, and returns it.
func (p *grepPaginator) buildResult(ctx context.Context) (*GrepResult, error) {
	opts := &p.query.opts
	result := &GrepResult{Matches: p.totalOccurrences, sparse: p.workspace.anchorMode.sparse}
	retainableBytes := opts.getRetentionLimit()
	for _, file := range p.files {
		if opts.hasRows() {
			retainText := file.fileSize <= min(retainableBytes, maxRetainedFileBytes)
			if file.fileSize <= maxRetainedFileBytes {
				retainableBytes = max(retainableBytes-file.fileSize, 0)
			}
			err := p.workspace.withHistory(ctx, file.path, func(history *fileHistory) error {
				return p.recordMatches(ctx, history, file, retainText)
			})
			if errors.Is(err, errStore) {
				return nil, describePathError(p.query.path, err)
			}
			if err != nil { // the file has changed since it matched
				p.countError(file.Path, err)
			}
			if err != nil || len(file.batches) == 0 {
				continue
			}
		}
		result.Files = append(result.Files, file.GrepFile)
		if opts.View != ViewCount {
			result.Matches += file.matchCount
		}
	}
	if p.truncated {
		result.Cut, result.Next = true, max(opts.Offset, 1)+p.matchCount
	}
	result.Unreadable, result.indexErr = p.unreadablePaths, p.indexErr
	result.summary = p.formatSummary(result)
	return result, nil
}

// recordMatches makes the scanned version of file current in its history, sets
// the hashes of its rows, and records the rows as displayed. If retainText is
// set, history also gets the text of the file. If the file has changed since it
// was scanned, its rows are replaced first.
func (p *grepPaginator) recordMatches(ctx context.Context, history *fileHistory, file *fileMatches, retainText bool) error {
	w := p.workspace
	// Avoid reading the file again if the scan has all that the history needs.
	needsText := retainText && !history.canAlign()
	if scanSuffices := !needsText || file.text != nil; scanSuffices && history.isEmpty() {
		history.initFromDigest(file.digest, file.minLineCount)
	}
	if needsText && file.text != nil && history.hasCurrentDigest(file.digest) {
		history.restoreVersion(file.digest, file.text, sourceExternal)
	} else if needsText || !history.hasCurrentDigest(file.digest) {
		err := retryOnConcurrentWrite(ctx, func() error {
			_, err := w.syncHistory(ctx, resolvedPath{path: file.path}, history)
			return err
		})
		if err == nil && !history.hasCurrentDigest(file.digest) {
			err = p.rescanText(ctx, file, history.text)
		}
		if err != nil || len(file.batches) == 0 {
			return err
		}
	}
	rows := file.setHashes(history.anchorHasher(w.anchorMode, false))
	history.recordDisplayed(newDisplayedLines(rows, w.anchorMode.plain))
	return nil
}

// setHashes computes the hash of each row of f, and returns all the rows.
func (f *GrepFile) setHashes(hasher anchorHasher) []printedRow {
	parts := make([][]printedRow, len(f.batches))
	for k, batch := range f.batches {
		for i := range batch.rows {
			row := &batch.rows[i]
			row.hash = hasher.hash(int(row.line), batch.lineText(i))
		}
		parts[k] = batch.rows
	}
	return slices.Concat(parts...)
}

// formatSummary returns the final lines of result: totals, truncation, and files
// that were not searched. An empty result gets the most detail, because a false
// "no matches" misleads an agent most.
func (p *grepPaginator) formatSummary(result *GrepResult) string {
	opts := &p.query.opts
	var summary string
	warnings := p.listWarnings(outcomeTooLarge)
	switch {
	case result.Cut && p.remaining.maxMatches == 0:
		summary = fmt.Sprintf("[Cut at the limit of %d. Continue with offset=%d, or narrow the search.]", opts.Limit, result.Next)
	case result.Cut:
		summary = fmt.Sprintf("[Cut at the size limit, after %d. Continue with offset=%d, or narrow the search.]", p.matchCount, result.Next)
	case len(result.Files) == 0:
		summary = strings.Join(slices.Concat([]string{p.describeEmptyResult()}, p.listWarnings(outcomeIgnored), p.listHints()), " ")
		warnings = nil
	}
	if warnings != nil {
		summary = strings.TrimSuffix("["+strings.Join(warnings, " ")+"]\n"+summary, "\n")
	}
	if opts.View == ViewCount && p.totalFiles > 0 {
		return fmt.Sprintf("Total: %d in %s.\n%s", result.Matches, pluralize(p.totalFiles, "file"), summary)
	}
	return summary
}

func (p *grepPaginator) describeEmptyResult() string {
	opts := &p.query.opts
	switch skippedCount := max(opts.Offset, 1) - 1 - p.remaining.skipCount; {
	case skippedCount > 0:
		return fmt.Sprintf("No matches from offset %d on: there are %d.", opts.Offset, skippedCount)
	case opts.NamesOnly:
		return "No files."
	}
	return fmt.Sprintf("No matches in %s searched.", pluralize(p.outcomeCounts[outcomeSearched], "file"))
}

// listWarnings returns sentences about the files in which a match may have been
// missed: those with firstOutcome or a later one, and those that are not UTF-8.
func (p *grepPaginator) listWarnings(firstOutcome fileOutcome) (warnings []string) {
	var skipped []string
	for outcome := firstOutcome; outcome < fileOutcomeCount; outcome++ {
		if count := p.outcomeCounts[outcome]; count > 0 {
			skipped = append(skipped, fmt.Sprint(count, " ", fileOutcomeLabels[outcome]))
		}
	}
	if skipped != nil {
		warnings = append(warnings, "Skipped: "+strings.Join(skipped, ", ")+".")
	}
	if p.nonUTF8Count > 0 {
		warnings = append(warnings, fmt.Sprintf("Only ASCII can be found in %s that did not read as UTF-8.", pluralize(p.nonUTF8Count, "file")))
	}
	if p.indexErr != nil {
		warnings = append(warnings, unreadableIndexWarning)
	}
	if len(p.omittedDirectories) > 0 {
		warnings = append(warnings, formatOmittedDirectories(p.omittedDirectories))
	}
	return warnings
}

const (
	unreadableIndexWarning = "Git's index is unreadable: tracked files may be skipped."
	maxOmittedNoteBytes    = 200
)

// formatOmittedDirectories returns a warning of at most maxOmittedNoteBytes, with as many of paths as fit.
func formatOmittedDirectories(paths []string) string {
	const prefix, suffix, maxCountBytes = "Use ** in the glob to include the subdirectories ", ".", 20
	var names []string
	size := len(prefix) + len(suffix) + maxCountBytes
	for i, path := range paths {
		if size += len(formatPath(path)) + len(", "); size > maxOmittedNoteBytes {
			names = append(names, fmt.Sprintf("… (%d more)", len(paths)-i))
			break
		}
		names = append(names, formatPath(path))
	}
	return prefix + strings.Join(names, ", ") + suffix
}

// listHints returns the likely causes of an empty result.
func (p *grepPaginator) listHints() (hints []string) {
	pattern, isRegexp := p.query.patternText, !p.query.opts.Literal
	if p.outcomeCounts[outcomeIgnored] > 0 {
		hints = append(hints, "To search ignored files too, set no_ignore.")
	}
	if p.outcomeCounts[outcomeWorktree] > 0 {
		hints = append(hints, "To search a linked worktree, set path to it.")
	}
	if isRegexp && strings.Contains(pattern, `\|`) {
		hints = append(hints, `In this syntax \| matches a bar, and a plain | means "or".`)
	}
	if !p.query.opts.Multiline && canMatchNewline(p.query.pattern.tree) {
		hints = append(hints, "To match across lines, set multiline.")
	}
	return hints
}
