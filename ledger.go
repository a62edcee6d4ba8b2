package hashline

import (
	"cmp"
	"container/list"
	"context"
	"slices"
	"sync"
)

// maxLedgerBytes limits the total size of a ledger's histories, in memory or on disk.
// Histories in use are not evicted, so they may exceed the limit.
const maxLedgerBytes = 64 << 20

// A ledger is a cache of each file's versions and of the lines that were displayed.
// It holds one fileHistory for each resolved path, locks each history for one call
// at a time, and evicts the least recently used histories.
type ledger struct {
	store *ledgerStore // persists the histories between calls; nil for an in-memory ledger

	mu      sync.Mutex
	entries map[string]*ledgerEntry
	lru     list.List // unreferenced entries (*ledgerEntry), most recently used first
	size    int       // total size of entries, in bytes
	// evicted contains the digests of the paths whose histories were evicted. It prevents a plain
	// anchor from an evicted history from being accepted as a computed anchor.
	evicted bloomFilter
}

// A ledgerEntry is a history and its lock.
type ledgerEntry struct {
	path string
	lock chan struct{} // a mutex that can be awaited with a context

	// Guarded by lock.
	history fileHistory
	stored  *storedHistory

	// Guarded by ledger.mu.
	referenceCount int // number of calls that hold or wait for lock
	size           int // bytes that this entry contributes to ledger.size
	lruElement     *list.Element
}

// acquire locks and returns the entry for path. entry.history is empty if the ledger has no
// history for path. The caller must call release.
func (l *ledger) acquire(ctx context.Context, path string) (*ledgerEntry, error) {
	entry := l.addReference(path)
	select {
	case entry.lock <- struct{}{}:
	case <-ctx.Done():
		l.mu.Lock()
		defer l.mu.Unlock()
		l.dropReference(entry)
		return nil, ctx.Err()
	}
	if l.store == nil {
		return entry, nil
	}
	var err error
	entry.stored, entry.history, err = l.store.load(ctx, path)
	if err != nil {
		l.unlock(entry, 0)
		return nil, err
	}
	return entry, nil
}

// release unlocks entry. It returns an error if the history could not be stored.
func (l *ledger) release(entry *ledgerEntry) (err error) {
	historySize := entry.history.prune()
	if l.store != nil {
		err = l.store.save(entry.stored, &entry.history)
		entry.history = fileHistory{}
	}
	l.unlock(entry, historySize)
	return err
}

// addReference returns the entry for path, creating it if necessary, and increments its
// referenceCount. The entry cannot be evicted until dropReference is called.
func (l *ledger) addReference(path string) *ledgerEntry {
	l.mu.Lock()
	defer l.mu.Unlock()
	entry := l.entries[path]
	switch {
	case entry == nil:
		entry = &ledgerEntry{path: path, lock: make(chan struct{}, 1)}
		entry.history.incomplete = l.evicted != nil && l.evicted.mayContain(computeDigest(path))
		if l.entries == nil {
			l.entries = map[string]*ledgerEntry{}
		}
		l.entries[path] = entry
	case entry.referenceCount == 0:
		l.lru.Remove(entry.lruElement)
	}
	entry.referenceCount++
	return entry
}

// dropReference undoes addReference. The caller must hold l.mu.
func (l *ledger) dropReference(entry *ledgerEntry) {
	entry.referenceCount--
	switch {
	case entry.referenceCount > 0:
	case entry.size == 0:
		delete(l.entries, entry.path)
	default:
		entry.lruElement = l.lru.PushFront(entry)
	}
}

// unlock unlocks entry, and evicts other entries while the ledger is over maxLedgerBytes.
// historySize is the size of entry.history, unless that is empty.
func (l *ledger) unlock(entry *ledgerEntry, historySize int) {
	const entryOverhead = 400 // bytes
	size := 0
	if !entry.history.isEmpty() {
		size = historySize + len(entry.path) + entryOverhead
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.size += size - entry.size
	entry.size = size
	<-entry.lock
	isOversized := size > maxLedgerBytes
	for !isOversized && l.size > maxLedgerBytes && l.lru.Len() > 0 {
		l.evict(l.lru.Back())
	}
	l.dropReference(entry)
	// An entry larger than maxLedgerBytes evicts only the previous oversized entry, and is next to
	// be evicted, so that reading one huge file does not evict all other histories.
	if isOversized && entry.referenceCount == 0 {
		if last := l.lru.Back(); last != entry.lruElement && last.Value.(*ledgerEntry).size > maxLedgerBytes {
			l.evict(last)
		}
		l.lru.MoveToBack(entry.lruElement)
	}
}

func (l *ledger) evict(element *list.Element) {
	entry := l.lru.Remove(element).(*ledgerEntry)
	delete(l.entries, entry.path)
	l.size -= entry.size
	if l.evicted == nil {
		l.evicted = make(bloomFilter, 1<<16)
	}
	l.evicted.add(computeDigest(entry.path))
}

// A bloomFilter is a blocked Bloom filter: a set of uniformly distributed keys in
// constant memory, with false positives. Each key sets four bits of one word.
type bloomFilter []uint64

func (f bloomFilter) locate(key uint64) (wordIndex, mask uint64) {
	return key >> 32 * uint64(len(f)) >> 32, 1<<(key>>8&63) | 1<<(key>>14&63) | 1<<(key>>20&63) | 1<<(key>>26&63)
}

func (f bloomFilter) add(key uint64) {
	wordIndex, mask := f.locate(key)
	f[wordIndex] |= mask
}

func (f bloomFilter) mayContain(key uint64) bool {
	wordIndex, mask := f.locate(key)
	return f[wordIndex]&mask == mask
}

// A fileHistory is the ledger's data for one file: its versions, the line map from each
// version's parent, and each version's displayed lines. The zero value is an empty history.
//
// A version is identified by its content. Restoring earlier content therefore adds no version,
// and the versions form a tree.
type fileHistory struct {
	versions   []version // parents precede their children
	current    int       // index of the current version in versions
	clock      int       // logical time, for version.lastUsed
	incomplete bool      // some issued plain anchors may have been pruned or evicted
	reverted   revertedLines

	// Aligning an external change requires the current version's text or fingerprints. If all
	// three fields are nil, an external change invalidates all anchors.
	text             *text
	fingerprints     []fingerprint
	loadFingerprints func() []fingerprint // reads the fingerprints from the ledgerStore

	// Caches.
	plainRowFilter plainRowFilter        // Bloom filter over the plainRows of all versions
	pathCache      map[int][]versionEdge // results of pathFrom; cleared by prune and setCurrent
}

// A version is one state of a file's bytes.
type version struct {
	digest    uint64
	tag       uint16 // version tag for anchors issued by reads, searches and refusals
	replyTag  uint16 // version tag for anchors in the reply to the edit that created this version
	lineCount int

	parent             int // index of the parent version; noVersion for a root or if the parent was pruned
	source             versionSource
	undoneByEdit       bool // the latest revert from this version to its parent was an own edit
	externallyReverted bool // an external change has restored some version since this one was created
	fromParent         lineMap
	toParent           lineMap        // the inverse of fromParent; nil until needed
	removed            removedLines   // kept only in memory, since a stored ledger has no text
	batches            []appliedBatch // the model batches that resulted in this version

	lastUsed      int          // fileHistory.clock when this version last became current or issued anchors
	allIssued     bool         // every line counts as issued, because an edit cited an anchor that this ledger did not issue
	issued        lineSet      // lines whose anchors were issued with tag
	issuedInReply lineSet      // lines whose anchors were issued with replyTag
	displayed     lineSet      // lines that a read, a search or a refusal displayed
	whole         lineSet      // lines that were displayed untruncated, or that an own edit inserted
	truncated     lineSet      // lines that any reply truncated
	spanHeads     lineSet      // lines that may have been displayed above rows without anchors
	plainRows     []printedRow // rows that had plain hashes, in line order
}

// An appliedBatch records that a model's batch of edits was committed.
type appliedBatch struct {
	digest       uint64
	writtenLines lineSet // the first line ranges that the batch wrote; see recordBatch
}

const noVersion = -1

// A versionSource says what created a version.
type versionSource uint8

const (
	sourceExternal  versionSource = iota // anything but an edit through this ledger
	sourceEdit                           // an own edit: one through this ledger
	sourceFormatter                      // external, but displayed by the reply to the preceding edit
)

func (h *fileHistory) isEmpty() bool { return len(h.versions) == 0 }

func (h *fileHistory) currentVersion() *version { return &h.versions[h.current] }

func (h *fileHistory) hasCurrentDigest(digest uint64) bool {
	return !h.isEmpty() && h.currentVersion().digest == digest
}

// findByDigest returns the index of the version with digest, or noVersion.
func (h *fileHistory) findByDigest(digest uint64) int {
	return h.findLast(func(v *version) bool { return v.digest == digest })
}

// findByTag returns the index of the version whose tag or replyTag is tag, or noVersion.
func (h *fileHistory) findByTag(tag uint16) int {
	return h.findLast(func(v *version) bool { return v.tag == tag || v.replyTag == tag })
}

// findLast returns the index of the last version that satisfies f, or noVersion.
func (h *fileHistory) findLast(f func(*version) bool) int {
	i := len(h.versions) - 1
	for i > noVersion && !f(&h.versions[i]) {
		i--
	}
	return i
}

// syncTo makes t, the file's content, the current version. If t differs from the current
// version, the difference is recorded as an external change.
func (h *fileHistory) syncTo(t *text) {
	if h.text != t {
		h.recordAligned(t, sourceExternal)
	}
}

// recordAligned makes t the current version, and computes its line map by aligning t with the
// previous version. It reports whether a new version was added.
func (h *fileHistory) recordAligned(t *text, source versionSource) bool {
	digest := computeDigest(t.raw)
	if h.restoreVersion(digest, t, source) {
		return false
	}
	v := version{digest: digest, lineCount: t.lineCount(), parent: noVersion, source: source}
	var newFingerprints []fingerprint
	if !h.isEmpty() {
		if oldFingerprints := h.currentFingerprints(); len(oldFingerprints) > 0 && t.lineCount() <= maxAlignedLines {
			newFingerprints = computeFingerprints(t, t.allLines())
			v.fromParent = lineMapFromAlignment(oldFingerprints, newFingerprints)
		}
		v.parent = h.current
		v.fromParent = v.fromParent.terminate(h.currentVersion().lineCount, t.lineCount())
	}
	h.addVersion(v, t)
	h.fingerprints = newFingerprints
	return true
}

// recordEdit makes t, the result of an own edit, the current version. changes is the edit's
// diff. It reports whether t's version was created by an own edit of the previously current
// version, which is false if t restores content that was first produced in another way.
func (h *fileHistory) recordEdit(t *text, changes []lineChange) bool {
	digest, parent := computeDigest(t.raw), h.current
	if !h.restoreVersion(digest, t, sourceEdit) {
		fromParent := lineMapFromDiff(changes, h.currentVersion().lineCount, t.lineCount())
		var fingerprints []fingerprint
		if h.loadFingerprints != nil { // the ledgerStore will need them
			fingerprints = updateFingerprints(h.loadFingerprints(), fromParent, t)
		}
		h.addVersion(version{digest: digest, lineCount: t.lineCount(), parent: parent, source: sourceEdit, fromParent: fromParent}, t)
		h.fingerprints = fingerprints
	}
	var insertedLines lineSet
	for _, c := range changes {
		if c.kind == changeInserted {
			insertedLines = insertedLines.add(c.new)
		}
	}
	v := h.currentVersion()
	v.whole = v.whole.union(insertedLines)
	return v.parent == parent && v.source == sourceEdit
}

// recordRestored makes t the current version after an undo has restored its bytes.
func (h *fileHistory) recordRestored(t *text) {
	if !h.restoreVersion(computeDigest(t.raw), t, sourceEdit) {
		h.syncTo(t)
	}
}

// initFromDigest adds the first version to an empty history, without its text. lineCount is a
// lower bound on the file's line count.
func (h *fileHistory) initFromDigest(digest uint64, lineCount int) {
	h.addVersion(version{digest: digest, lineCount: lineCount, parent: noVersion}, nil)
}

// restoreVersion makes the version with digest current, with t as its text, and reports
// whether that version exists. Lines that were displayed, unchanged, in a later version are
// also marked as displayed in the restored version.
func (h *fileHistory) restoreVersion(digest uint64, t *text, source versionSource) bool {
	index := h.findByDigest(digest)
	if index == noVersion {
		return false
	}
	v := &h.versions[index]
	if index != h.current {
		var displayed, whole lineSet
		path, _ := h.pathFrom(index)
		for _, edge := range path {
			later, backward := &h.versions[edge.later], edge.backwardMap()
			displayed = backward.mapUnchanged(displayed.union(later.displayed))
			whole = backward.mapUnchanged(whole.union(later.whole))
			h.reverted = h.reverted.mapThrough(backward)
			if !edge.toParent {
				edge.child.undoneByEdit = source != sourceExternal
			}
		}
		if source == sourceExternal {
			for i := range h.versions {
				h.versions[i].externallyReverted = true
			}
			h.reverted = revertedLines{undisplayed: h.reverted.undisplayed.union(linesChangedByRevert(path, t.allLines()))}
		}
		h.setCurrent(index, t)
		v.displayed, v.whole = v.displayed.union(displayed), v.whole.union(whole)
	}
	h.text, v.lineCount = t, t.lineCount()
	return true
}

// addVersion appends v and makes it the current version. v.tag and v.replyTag are derived from
// v.digest, so every process computes the same tags. If another version already has a tag, v
// gets the next unused value.
func (h *fileHistory) addVersion(v version, t *text) {
	findUnusedTag := func(tag uint16) uint16 {
		for h.findByTag(tag) != noVersion {
			tag++
		}
		return tag
	}
	v.tag = findUnusedTag(tagFromDigest(v.digest))
	v.replyTag = v.tag // placeholder, so that findUnusedTag does not treat 0 as used
	if h.text != nil && v.parent != noVersion {
		v.removed = newRemovedLines(h.text, v.fromParent)
	}
	h.reverted = h.reverted.mapThrough(v.fromParent)
	h.versions = append(h.versions, v)
	h.setCurrent(len(h.versions)-1, t)
	h.currentVersion().replyTag = findUnusedTag(tagFromDigest(v.digest >> 16))
}

func tagFromDigest(digest uint64) uint16 { return uint16(digest) }

// setCurrent makes h.versions[index] the current version, with text t, and clears the
// fingerprints and pathCache of the previous current version.
func (h *fileHistory) setCurrent(index int, t *text) {
	h.current, h.text = index, t
	h.fingerprints, h.loadFingerprints, h.pathCache = nil, nil, nil
	h.clock++
	h.currentVersion().lastUsed = h.clock
}

// canAlign reports whether h has the text or stored fingerprints needed to align an external
// change.
func (h *fileHistory) canAlign() bool { return h.text != nil || h.loadFingerprints != nil }

// currentFingerprints returns the fingerprints of the current version, or nil if they are unavailable.
func (h *fileHistory) currentFingerprints() []fingerprint {
	switch {
	case h.fingerprints != nil:
	case h.text != nil && h.text.lineCount() <= maxAlignedLines:
		h.fingerprints = computeFingerprints(h.text, h.text.allLines())
	case h.loadFingerprints != nil:
		h.fingerprints = h.loadFingerprints()
	}
	return h.fingerprints
}

// revertedLines tracks the lines that external changes altered by restoring an earlier
// version, as git checkout does. The version tree cannot represent a revert, because it stores
// each version once, with every line that was ever displayed for that version.
//
// An anchor issued before the revert is still valid, because its holder saw the restored
// content. An anchor reissued after the revert may be held by an agent that last saw the
// surrounding lines before the revert.
type revertedLines struct {
	undisplayed lineSet // current lines that a revert restored, or next to lines it deleted, and not displayed since
	reissued    lineSet // current lines whose anchors were issued after the revert
}

func (r revertedLines) mapThrough(m lineMap) revertedLines {
	return revertedLines{m.mapUnchanged(r.undisplayed), m.mapUnchanged(r.reissued)}
}

// A printedRow records that a line was printed, without its text.
type printedRow struct {
	line      int32
	hash      uint16
	mark      byte // diff marker, such as '-'; 0 if the row has none
	truncated bool
}

// displayedLines lists the lines of one version that one reply printed.
type displayedLines struct {
	lines, truncated lineSet
	spanHeads        lineSet      // see version.spanHeads
	plainRows        []printedRow // nil unless the rows have plain hashes
}

// newDisplayedLines summarizes rows, which are in line order. The result shares no memory with rows.
func newDisplayedLines(rows []printedRow, plain bool) (d displayedLines) {
	for rest := rows; len(rest) > 0; {
		runLength := 1
		for runLength < len(rest) && rest[runLength].line == rest[runLength-1].line+1 && rest[runLength].truncated == rest[0].truncated {
			runLength++
		}
		lines := lineRange{int(rest[0].line), int(rest[0].line) + runLength}
		d.lines = d.lines.add(lines)
		if rest[0].truncated {
			d.truncated = d.truncated.add(lines)
		}
		rest = rest[runLength:]
	}
	if plain {
		d.plainRows = slices.Clone(rows)
	}
	if slices.ContainsFunc(rows, func(row printedRow) bool { return row.mark == ' ' || row.mark == '+' }) {
		d.spanHeads = d.lines // a search or a diff is rendered later, so assume any row
	}
	return d
}

// end returns the index after the last line. d must not be empty.
func (d displayedLines) end() int { return d.lines[len(d.lines)-1].hi }

// recordIssued records that a reply issued anchors with tag for d.lines of the current
// version. It does not mark the lines as displayed, because a model may send several calls
// before it reads the reply to an edit.
func (h *fileHistory) recordIssued(d displayedLines, tag uint16) {
	v := h.currentVersion()
	h.clock++
	v.lastUsed = h.clock
	v.truncated, v.spanHeads = v.truncated.union(d.truncated), v.spanHeads.union(d.spanHeads)
	switch {
	case d.plainRows != nil:
		v.plainRows = mergeRows(v.plainRows, d.plainRows)
		h.plainRowFilter.add(d.plainRows)
	case tag == v.tag:
		v.issued = v.issued.union(d.lines)
	default:
		v.issuedInReply = v.issuedInReply.union(d.lines)
	}
	if len(h.reverted.undisplayed) > 0 {
		h.reverted.reissued = h.reverted.reissued.union(d.lines)
	}
	if len(d.lines) > 0 {
		v.lineCount = max(v.lineCount, d.end())
	}
}

// recordDisplayed records that a read, a search or a refusal displayed d.lines with anchors.
func (h *fileHistory) recordDisplayed(d displayedLines) {
	h.recordIssued(d, h.currentVersion().tag)
	h.recordDisplayedText(d)
}

// recordDisplayedText records that the text of d.lines in the current version was displayed.
func (h *fileHistory) recordDisplayedText(d displayedLines) {
	v := h.currentVersion()
	v.displayed = v.displayed.union(d.lines)
	v.whole = v.whole.union(d.lines.subtract(d.truncated))
	v.truncated = v.truncated.union(d.truncated)
	h.reverted.undisplayed = h.reverted.undisplayed.subtract(d.lines)
}

// recordAnchorUse records that an edit cited anchor a. If this ledger never issued a, then a
// was issued before a restart or for another path. Any other anchor of the same version may
// also have been issued there, so the version's allIssued flag is set.
func (h *fileHistory) recordAnchorUse(a resolvedAnchor) {
	if a.unissuedVersion != noVersion {
		h.versions[a.unissuedVersion].allIssued = true
	}
}

// recordBatch records that a model's batch of edits, identified by digest, produced the
// current version. The first maxRanges changes in diff are stored as the batch's writtenLines.
func (h *fileHistory) recordBatch(digest uint64, diff []lineChange) {
	const maxBatchesPerVersion, maxRanges = 8, 16
	batch := appliedBatch{digest: digest}
	for _, c := range diff[:min(len(diff), maxRanges)] {
		batch.writtenLines = batch.writtenLines.add(c.new)
	}
	batches := append(h.currentVersion().batches, batch)
	h.currentVersion().batches = batches[max(len(batches)-maxBatchesPerVersion, 0):]
}

// removeBatch undoes recordBatch in every version, so that the batch may be sent again.
func (h *fileHistory) removeBatch(digest uint64) {
	for i := range h.versions {
		h.versions[i].batches = slices.DeleteFunc(h.versions[i].batches, func(b appliedBatch) bool { return b.digest == digest })
	}
}

// findBatch returns the batch with digest that resulted in v, or nil.
func (v *version) findBatch(digest uint64) *appliedBatch {
	if i := slices.IndexFunc(v.batches, func(b appliedBatch) bool { return b.digest == digest }); i >= 0 {
		return &v.batches[i]
	}
	return nil
}

// versionsSize returns the approximate memory usage of h.versions, in bytes. It visits each version.
func (h *fileHistory) versionsSize() int {
	size := capacityBytes(h.versions)
	for i := range h.versions {
		v := &h.versions[i]
		size += capacityBytes(v.fromParent) + capacityBytes(v.toParent) + capacityBytes(v.batches) + capacityBytes(v.plainRows) +
			capacityBytes(v.issued) + capacityBytes(v.issuedInReply) + capacityBytes(v.displayed) + capacityBytes(v.whole) + capacityBytes(v.truncated) +
			capacityBytes(v.spanHeads) + capacityBytes(v.removed.lines) + len(v.removed.body)
	}
	return size
}

// The limits of one history.
const (
	maxVersions     = 4096
	maxVersionsSize = maxLedgerBytes / 2
)

// prune clears h.pathCache and, while h exceeds maxVersions or maxVersionsSize, removes the
// least recently used half of h.versions. It returns the approximate memory usage of h, in bytes.
func (h *fileHistory) prune() (size int) {
	h.pathCache = nil
	for {
		size = h.versionsSize()
		if isTooLarge := len(h.versions) > 3 && size > maxVersionsSize; !isTooLarge && len(h.versions) <= maxVersions {
			return size + capacityBytes(h.fingerprints) + capacityBytes(h.plainRowFilter.bloom) + h.text.size()
		}
		h.keepVersions(h.sortByRecency()[:len(h.versions)/2])
	}
}

// sortByRecency returns the indexes of h.versions: h.current first, then the others by
// descending lastUsed.
func (h *fileHistory) sortByRecency() []int {
	others := make([]int, 0, len(h.versions))
	for i := range h.versions {
		if i != h.current {
			others = append(others, i)
		}
	}
	slices.SortFunc(others, func(a, b int) int { return cmp.Compare(h.versions[b].lastUsed, h.versions[a].lastUsed) })
	return slices.Insert(others, 0, h.current)
}

// keepVersions removes every version whose index is not in indexes, and renumbers the
// remaining versions.
func (h *fileHistory) keepVersions(indexes []int) {
	slices.Sort(indexes)
	kept := make([]version, len(indexes))
	for i, index := range indexes {
		v := h.versions[index]
		parent, found := slices.BinarySearch(indexes, v.parent)
		v.parent = parent
		if !found {
			v.parent, v.fromParent, v.toParent, v.removed = noVersion, nil, nil, removedLines{}
		}
		kept[i] = v
	}
	h.versions, h.current, h.incomplete = kept, slices.Index(indexes, h.current), true
}
