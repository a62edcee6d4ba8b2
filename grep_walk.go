package hashline

import (
	"cmp"
	"context"
	"io/fs"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
)

const (
	filesPerTask   = 16
	maxWalkWorkers = 12

	// A directory stays open until its files are scanned. These limits on their number
	// let several searches run at once within 128 file descriptors.
	directoriesPerTask    = 4
	maxPendingDirectories = 28

	// maxFSConcurrency is the number of files, and of directories, that are read at once
	// from an FS. Its calls may wait for a network, so the number of cores is irrelevant.
	maxFSConcurrency = 32
)

// A treeWalker searches a tree with an ordered worker pool. The calling goroutine
// traverses the directories depth-first in path order, groups their files into
// tasks, and consumes the finished tasks in the order that it submitted them. So
// a result is deterministic wherever it is truncated, and at most cap(queue)
// tasks are in progress. In an FS, other goroutines load the directories ahead of it.
type treeWalker struct {
	// Immutable.
	paginator     *grepPaginator // consumes the tasks
	filter        *globFilter    // relative to the root of the walk
	cacheQuery    *cacheQuery    // nil if the cache cannot help
	taskSize      int            // in files
	queue         chan *walkTask
	prefetchSlots chan struct{} // a semaphore; nil on disk
	goroutines    sync.WaitGroup

	// Traversal state.
	pending        []*walkTask     // submitted but not consumed, oldest first
	current        *walkTask       // not yet submitted
	directoryCount int             // in pending
	uncachedCount  int             // of the files and directories that the cache has no entry for
	uncachedPaths  []string        // their paths, if cacheQuery.willFill is set
	matchedPaths   map[string]bool // if filter is set, since a glob can reach a file through a link too
}

// A walkTask is a group of consecutive files, which one worker scans.
type walkTask struct {
	files       []walkFile
	directories []directory   // to close once this task and all earlier ones are done
	done        chan struct{} // closed once the worker has set the results of files
	panicValue  any           // recovered from an FS, to be raised in the calling goroutine
}

// A walkFile is a file to scan, or a directory that could not be read.
type walkFile struct {
	dir  *walkDirectory
	name string // "" for dir itself

	// The result.
	matches    *fileMatches
	err        error
	isUncached bool
}

// A walkDirectory is an open directory, its path in four forms, and what to search in it.
type walkDirectory struct {
	directory              // nil if it could not be opened
	path          string   // resolved, with a trailing separator
	requestedPath string   // path before links are resolved
	displayPrefix string   // the prefix of its files' paths in the result
	components    []string // relative to the root of the walk

	// Set by loadDirectory.
	children   []walkChild // in path order
	totals     walkTotals
	err        error
	isUncached bool
}

// hasPath reports whether the resolved or the requested path of d satisfies f. The guards test
// both, so that a link bypasses none.
func (d *walkDirectory) hasPath(f func(path string) bool) bool {
	return f(d.path) || d.requestedPath != d.path && f(d.requestedPath)
}

// A walkChild is a file to scan, or a subdirectory to traverse.
type walkChild struct {
	name string
	load func() *walkDirectory // opens and loads a subdirectory, once; nil for a file
}

// walkTotals describes what a search did and did not scan.
type walkTotals struct {
	outcomeCounts      [fileOutcomeCount]int
	omittedDirectories []string // the display paths of those that the glob matches, but does not enter
	indexErr           error    // from git's index
}

func (t *walkTotals) add(other *walkTotals) {
	for outcome, count := range other.outcomeCounts {
		t.outcomeCounts[outcome] += count
	}
	t.omittedDirectories = append(t.omittedDirectories, other.omittedDirectories...)
	t.indexErr = cmp.Or(t.indexErr, other.indexErr)
}

// addTree searches the tree under dir, which is open at path, and closes dir.
func (p *grepPaginator) addTree(ctx context.Context, dir directory, path resolvedPath) error {
	w, query, workerCount := p.workspace, p.query, min(runtime.GOMAXPROCS(0), maxWalkWorkers)
	walker := &treeWalker{paginator: p, filter: query.filter, taskSize: filesPerTask, current: newWalkTask(), matchedPaths: map[string]bool{}}
	if w.opts.FS != nil {
		workerCount, walker.taskSize, walker.prefetchSlots = maxFSConcurrency, 1, make(chan struct{}, maxFSConcurrency)
	}
	walker.queue = make(chan *walkTask, 24+2*workerCount)
	for _, prefix := range []string{query.path, path.path, filepath.Clean(path.requested)} {
		walker.filter = walker.filter.relativeTo(filepath.ToSlash(prefix))
	}
	if disk, isDisk := w.storage.(*diskStorage); isDisk && !w.packageLevel {
		if walker.cacheQuery = w.searchCache.newQuery(query); walker.cacheQuery != nil {
			defer func() { w.searchCache.finishSearch(disk, walker.uncachedCount, walker.uncachedPaths) }()
		}
	}

	// A worker cannot know how much of the page earlier files use, so it scans
	// each file as if that were the first of a page.
	limit := p.remaining
	limit.skipCount = 0
	ctx, cancel := context.WithCancel(ctx)
	for range workerCount {
		walker.goroutines.Go(func() {
			scanner := newFileScanner(query)
			for task := range walker.queue {
				task.scanFiles(ctx, scanner, walker.cacheQuery, limit)
				runtime.Gosched() // lets the traversal refill the queue before it is empty
			}
		})
	}
	defer func() {
		cancel()
		close(walker.queue)
		walker.goroutines.Wait()
		releaseTasks(append(walker.pending, walker.current)...)
	}()

	root := &walkDirectory{directory: dir, path: addSeparator(path.path), requestedPath: addSeparator(filepath.Clean(path.requested)), displayPrefix: trimSeparators(query.path) + "/"}
	for strings.HasPrefix(root.displayPrefix, "./") && !strings.HasPrefix(root.displayPrefix, "./~/") {
		root.displayPrefix = strings.TrimLeft(root.displayPrefix[2:], "/")
	}
	walker.loadDirectory(ctx, root, walker.inheritRules(ctx, path), true)
	if err := walker.visitDirectory(ctx, root); err != nil {
		return err
	}
	return walker.submitTask(ctx, 0)
}

// addSeparator returns path with one trailing separator.
func addSeparator(path string) string { return trimSeparators(path) + string(filepath.Separator) }

// inheritRules returns the ignore rules for a traversal that starts at path.
func (t *treeWalker) inheritRules(ctx context.Context, path resolvedPath) ignoreMatcher {
	if t.paginator.query.opts.NoIgnore {
		return ignoreMatcher{}
	}
	return t.paginator.workspace.storage.inheritedIgnoreRules(ctx, path)
}

// loadDirectory lists dir, and selects its children. rules are the ignore rules that dir
// inherits, from inheritRules if isStart is set. It may run on any goroutine.
func (t *treeWalker) loadDirectory(ctx context.Context, dir *walkDirectory, rules ignoreMatcher, isStart bool) {
	w := t.paginator.workspace
	var entries []dirEntry
	if cached := t.cacheQuery.findEntry(dir, "."); cached != nil {
		entries = slices.Clone(cached.listing)
	} else {
		entries, dir.err = dir.list()
		dir.isUncached = t.cacheQuery != nil
	}
	inGitDirectory := !w.opts.Unconfined && hasGitDirectoryEntries(entries)
	if inGitDirectory && !isStart {
		return
	}
	if !isStart && isLinkedWorktree(dir, dir.path, entries) && !t.filter.namesDirectory(dir.components) {
		dir.totals.outcomeCounts[outcomeWorktree]++
		return
	}
	for i, entry := range entries {
		if entry.fileType == fs.ModeSymlink && t.filter.namesDirectory(append(dir.components, entry.name)) && w.isSearchableDirectory(ctx, dir.path+entry.name) {
			entries[i].fileType |= fs.ModeDir
		}
	}
	slices.SortFunc(entries, compareEntries)
	if !t.paginator.query.opts.NoIgnore {
		rules = rules.loadIgnoreFiles(dir, dir.path, isStart, entries)
	}
	dir.children = make([]walkChild, 0, len(entries))
	for _, entry := range entries {
		if isRepositoryStoreName(entry.name) || dir.hasPath(func(path string) bool { return w.isHidden(path, entry) }) {
			continue
		}
		if outcome := t.classifyEntry(dir, entry, rules, inGitDirectory); outcome != outcomeSearched {
			dir.totals.outcomeCounts[outcome]++
		} else if entry.fileType.IsDir() {
			dir.children = append(dir.children, walkChild{entry.name, t.scheduleSubdirectory(ctx, dir, entry, rules.forSubdirectory(entry.name))})
		} else {
			dir.children = append(dir.children, walkChild{name: entry.name})
		}
	}
}

// classifyEntry returns outcomeSearched if entry is to be scanned or traversed, and
// otherwise the reason to skip it. It adds any details to dir.totals.
func (t *treeWalker) classifyEntry(dir *walkDirectory, entry dirEntry, rules ignoreMatcher, inGitDirectory bool) fileOutcome {
	w, isDir := t.paginator.workspace, entry.fileType.IsDir()
	components := append(dir.components, entry.name)
	isSelected := t.filter.matches(components, isDir)
	if !isSelected && !(isDir && t.filter.matches(components, false)) {
		return outcomeOutsideGlob
	}
	secret := dir.hasPath(func(path string) bool { return w.isSecretEntry(dir, path, entry, inGitDirectory) })
	ignored, indexErr := rules.ignores(entry.name, entry.fileType == fs.ModeDir) // to git, a link is a file
	dir.totals.indexErr = cmp.Or(dir.totals.indexErr, indexErr)
	switch {
	case secret && w.guardsSecrets():
		return outcomeSecret
	case ignored, secret && !t.paginator.query.opts.NoIgnore:
		return outcomeIgnored
	case !isSelected:
		dir.totals.omittedDirectories = append(dir.totals.omittedDirectories, dir.displayPrefix+entry.name+"/")
		return outcomeOutsideGlob
	case isDir || entry.fileType.IsRegular():
		return outcomeSearched
	case entry.fileType&fs.ModeSymlink != 0:
		return outcomeSymlink
	}
	return outcomeSpecialFile
}

// scheduleSubdirectory returns the walkChild.load function for entry, a subdirectory of parent or
// a link to a directory. In an FS, it also starts a goroutine that calls that function in advance.
func (t *treeWalker) scheduleSubdirectory(ctx context.Context, parent *walkDirectory, entry dirEntry, rules ignoreMatcher) func() *walkDirectory {
	load := func() *walkDirectory { return t.loadSubdirectory(ctx, parent, entry, rules) }
	if t.prefetchSlots == nil {
		return load
	}
	loadOnce := sync.OnceValue(load)
	t.goroutines.Go(func() {
		t.prefetchSlots <- struct{}{}
		defer func() { <-t.prefetchSlots }()
		defer func() { _ = recover() }() // loadOnce panics again when the traversal calls it
		if ctx.Err() == nil {
			loadOnce()
		}
	})
	return loadOnce
}

// loadSubdirectory opens and loads entry, a subdirectory of parent or a link to a directory.
func (t *treeWalker) loadSubdirectory(ctx context.Context, parent *walkDirectory, entry dirEntry, rules ignoreMatcher) *walkDirectory {
	dir := &walkDirectory{
		path:          parent.path + entry.name + string(filepath.Separator),
		displayPrefix: parent.displayPrefix + entry.name + "/",
		components:    slices.Concat(parent.components, []string{entry.name, ""})[:len(parent.components)+1], // spare capacity for classifyEntry
	}
	if dir.requestedPath = dir.path; parent.requestedPath != parent.path {
		dir.requestedPath = parent.requestedPath + entry.name + string(filepath.Separator)
	}
	if dir.displayPrefix == "~/" {
		dir.displayPrefix = "./~/" // not the home directory
	}
	isLink := entry.fileType&fs.ModeSymlink != 0
	if isLink {
		var target resolvedPath
		if dir.directory, target, dir.err = t.paginator.workspace.openSearchPath(ctx, parent.path+entry.name); dir.err == nil {
			dir.path, rules = addSeparator(target.path), t.inheritRules(ctx, target)
		}
	} else {
		dir.directory, dir.err = parent.openSubdirectory(entry.name)
	}
	if dir.err != nil || dir.directory == nil {
		dir.directory, dir.err = nil, cmp.Or(dir.err, errConcurrentWrite)
		return dir
	}
	t.loadDirectory(ctx, dir, rules, isLink)
	return dir
}

// visitDirectory traverses dir recursively, and schedules it to be closed.
func (t *treeWalker) visitDirectory(ctx context.Context, dir *walkDirectory) error {
	if dir.directory != nil {
		defer func() { t.current.directories = append(t.current.directories, dir.directory) }()
	}
	if dir.err != nil {
		t.current.files = append(t.current.files, walkFile{dir: dir, err: dir.err})
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	if dir.isUncached {
		t.addUncached(dir, ".")
	}
	t.paginator.add(&dir.totals)
	for _, child := range dir.children {
		if child.load == nil {
			t.current.files = append(t.current.files, walkFile{dir: dir, name: child.name})
		} else if err := t.visitDirectory(ctx, child.load()); err != nil {
			return err
		}
		if len(t.current.files) >= t.taskSize || len(t.current.directories) >= directoriesPerTask {
			if err := t.submitTask(ctx, cap(t.queue)-1); err != nil {
				return err
			}
		}
	}
	return nil
}

// submitTask queues the current task and starts a new one. It then waits for the oldest
// tasks and consumes them, until at most maxPending remain, with few open directories.
func (t *treeWalker) submitTask(ctx context.Context, maxPending int) error {
	t.queue <- t.current
	t.directoryCount += len(t.current.directories)
	t.pending, t.current = append(t.pending, t.current), newWalkTask()
	for len(t.pending) > maxPending || t.prefetchSlots == nil && t.directoryCount > maxPendingDirectories {
		task := t.pending[0]
		<-task.done
		t.pending, t.directoryCount = t.pending[1:], t.directoryCount-len(task.directories)
		releaseTasks(task)
		if err := ctx.Err(); err != nil {
			return err
		}
		for i := range task.files {
			if err := t.consumeFile(ctx, &task.files[i]); err != nil {
				return err
			}
		}
	}
	return nil
}

// consumeFile passes the result of file to the paginator.
func (t *treeWalker) consumeFile(ctx context.Context, file *walkFile) error {
	if file.isUncached {
		t.addUncached(file.dir, file.name)
	}
	if file.err != nil {
		displayPath := cmp.Or(file.dir.displayPrefix+file.name, "./")
		if _, isFatal := file.err.(matchError); isFatal {
			return errorf(file.err, "in %s, %v", formatShortPath(displayPath), file.err)
		}
		t.paginator.countError(displayPath, file.err)
		return nil
	}
	if t.filter != nil && file.matches.hasMatch() {
		if t.matchedPaths[file.matches.path] {
			return nil
		}
		t.matchedPaths[file.matches.path] = true
	}
	return t.paginator.addFile(ctx, file.matches)
}

// addUncached records that the cache has no entry for name in dir.
func (t *treeWalker) addUncached(dir *walkDirectory, name string) {
	if t.uncachedCount++; t.cacheQuery.willFill {
		t.uncachedPaths = append(t.uncachedPaths, dir.path+name)
	}
}

func newWalkTask() *walkTask {
	return &walkTask{files: make([]walkFile, 0, filesPerTask), done: make(chan struct{})}
}

// scanFiles scans each file of t within limit, on a worker, and closes t.done. cache may be nil.
func (t *walkTask) scanFiles(ctx context.Context, scanner *fileScanner, cache *cacheQuery, limit resultLimit) {
	defer close(t.done)
	defer func() { t.panicValue = recover() }()
	for i := range t.files {
		file := &t.files[i]
		if file.err != nil || ctx.Err() != nil {
			continue
		}
		if cache != nil {
			entry := cache.findEntry(file.dir, file.name)
			file.isUncached = entry == nil
			if file.matches, file.err = cache.predictResult(entry); file.matches != nil || file.err != nil {
				continue
			}
		}
		open := func() (fileReader, error) { return file.dir.open(file.name) }
		file.matches, file.err = scanner.scanFile(ctx, open, file.name, limit, 1)
		if file.err == nil && file.matches.hasMatch() {
			file.matches.path, file.matches.Path = file.dir.path+file.name, file.dir.displayPrefix+file.name
		}
	}
}

// releaseTasks closes the directories of tasks, which no worker may still be
// using, and then raises the first panic that a worker recovered from them.
func releaseTasks(tasks ...*walkTask) {
	var panicValue any
	for _, task := range tasks {
		for _, dir := range task.directories {
			dir.close()
		}
		panicValue = cmp.Or(panicValue, task.panicValue)
	}
	if panicValue != nil {
		panic(panicValue)
	}
}

// hasGitDirectoryEntries reports whether entries are those of a git directory,
// which in a bare repository can have any name.
func hasGitDirectoryEntries(entries []dirEntry) bool {
	return !slices.ContainsFunc(gitDirectoryEntries, func(name string) bool {
		return !slices.ContainsFunc(entries, func(entry dirEntry) bool { return entry.name == name })
	})
}

// formatEntryName returns the name of entry, with a slash if it is a directory.
func formatEntryName(entry dirEntry) string {
	if entry.fileType.IsDir() {
		return entry.name + "/"
	}
	return entry.name
}

// compareEntries orders entries so that a depth-first traversal yields paths in byte order.
func compareEntries(a, b dirEntry) int {
	if i := commonPrefixLength(a.name, b.name); i < min(len(a.name), len(b.name)) {
		return int(a.name[i]) - int(b.name[i])
	}
	return strings.Compare(formatEntryName(a), formatEntryName(b))
}
