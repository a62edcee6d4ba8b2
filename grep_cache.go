package hashline

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"math/bits"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unicode/utf8"
)

// This file has the search cache, which lets a search skip most files after one stat call,
// instead of opening, reading and closing them. It also has the entries of each directory.
//
// The cache is validated on each use, and needs no file watcher. A search still visits every
// directory and file, and uses an entry only if it has their current statKey. No program
// can set a change time, so any later change gives another key, unless it happens within the
// resolution of the timestamps. As in git, a file that has changed so recently is not cached.

const (
	maxSearchCacheBytes = 64 << 20
	maxCachedFileBytes  = 16 << 20 // a larger file is always scanned
	minCachedTreeFiles  = 500      // a search of fewer files takes about 2 ms
	minCachedFileAge    = 2 * time.Second
	cacheEntryBytes     = 176 // of a cacheEntry and its map slot, without its slices
	// maxIdleSearches is the number of searches after which a full cache evicts an unused entry.
	maxIdleSearches = 32
)

// A statKey identifies the content of a file: its device, inode, size, modification
// time and change time, as from lstatKey. The zero value identifies nothing.
type statKey [5]int64

func (k statKey) getFileID() [2]int64      { return [2]int64(k[:]) }
func (k statKey) getChangeTime() time.Time { return time.Unix(0, k[4]) }

// A cacheEntry describes one version of a file or directory. Only lastSearch changes.
type cacheEntry struct {
	key         statKey
	filter      trigramFilter // nil if the file must be scanned, or is binary
	listing     []dirEntry    // of a directory, sorted
	isBinary    bool
	invalidUTF8 bool
	lastSearch  atomic.Int64 // the number of the last search that used the entry
}

func (e *cacheEntry) size() int {
	size := cacheEntryBytes + capacityBytes(e.filter) + capacityBytes(e.listing)
	for _, child := range e.listing {
		size += len(child.name) + 8 // and the allocator's rounding
	}
	return size
}

// A searchCache has an entry for each file that its workspace searches repeatedly.
// The zero value is empty, and safe for concurrent use.
type searchCache struct {
	// For tests; 0 selects minCachedFileAge or maxSearchCacheBytes.
	minAge   time.Duration
	maxBytes int

	searchCount atomic.Int64
	filler      sync.WaitGroup

	mutex            sync.RWMutex
	entries          map[[2]int64]*cacheEntry // by device and inode
	size             int
	largeSearchCount int
	cancelFill       context.CancelFunc // nil unless the filler is running
}

// close stops the filler, and frees the entries.
func (c *searchCache) close() {
	c.mutex.Lock()
	if c.cancelFill != nil {
		c.cancelFill()
	}
	c.mutex.Unlock()
	c.filler.Wait()
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.entries, c.size = nil, 0
}

// Lookups.

// A cacheQuery is the use of a searchCache by one search. It is immutable.
type cacheQuery struct {
	cache         *searchCache
	searchNumber  int64
	isCacheEmpty  bool
	willFill      bool // finishSearch will need the uncached paths, not only their number
	requiresUTF8  bool
	literalHashes [][]uint32 // the trigrams of each literal; a match has all those of one
}

// newQuery returns nil if the cache can rule out no file for query.
func (c *searchCache) newQuery(query *grepQuery) *cacheQuery {
	literals := query.pattern.literals
	if !hasChangeTime || len(literals) == 0 || slices.ContainsFunc(literals, func(l regexLiteral) bool { return len(l.text) < 3 }) {
		return nil
	}
	c.mutex.RLock()
	defer c.mutex.RUnlock()
	q := &cacheQuery{cache: c, searchNumber: c.searchCount.Add(1), isCacheEmpty: len(c.entries) == 0, willFill: c.largeSearchCount > 0, requiresUTF8: query.requiresUTF8}
	for _, literal := range literals {
		q.literalHashes = append(q.literalHashes, slices.Collect(hashTrigrams(literal.text)))
	}
	return q
}

// findEntry returns the entry for the current content of the file name in dir, or nil.
// The name "." selects dir itself. q may be nil.
func (q *cacheQuery) findEntry(dir *walkDirectory, name string) *cacheEntry {
	if q == nil || q.isCacheEmpty {
		return nil
	}
	key := statKey(lstatKey(dir.directory, dir.path, name))
	q.cache.mutex.RLock()
	entry := q.cache.entries[key.getFileID()]
	q.cache.mutex.RUnlock()
	if entry == nil || entry.key != key {
		return nil
	}
	entry.lastSearch.Store(q.searchNumber)
	return entry
}

// predictResult returns what scanFile would return for the file of entry. It returns
// nil and no error if the file must be scanned, as it must if entry is nil.
func (q *cacheQuery) predictResult(entry *cacheEntry) (*fileMatches, error) {
	switch {
	case entry != nil && entry.isBinary:
		return nil, errBinary
	case entry == nil || entry.filter == nil || slices.ContainsFunc(q.literalHashes, entry.filter.mayContainAll):
		return nil, nil
	case entry.invalidUTF8 && q.requiresUTF8:
		return &fileMatches{invalidUTF8: true}, nil
	}
	return noMatches, nil
}

// Filling.

// finishSearch follows a search that found no entry for uncachedCount files and directories. It
// starts a goroutine that adds uncachedPaths. It does nothing before the second large search,
// or if that goroutine is still running.
func (c *searchCache) finishSearch(disk *diskStorage, uncachedCount int, uncachedPaths []string) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if uncachedCount >= minCachedTreeFiles {
		c.largeSearchCount++
	}
	if c.largeSearchCount < 2 || len(uncachedPaths) == 0 || c.cancelFill != nil {
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	c.cancelFill = cancel
	c.filler.Go(func() {
		defer cancel()
		c.fill(ctx, disk, uncachedPaths)
		c.mutex.Lock()
		defer c.mutex.Unlock()
		c.cancelFill = nil
	})
}

// fill adds an entry for each of paths that can have one, until the cache is full. It
// opens a directory once for each run of paths in it.
func (c *searchCache) fill(ctx context.Context, disk *diskStorage, paths []string) {
	reader := &entryReader{
		minAge:  cmp.Or(c.minAge, minCachedFileAge),
		buffer:  segmentBufferPool.Get().(*segmentBuffer),
		scratch: make(trigramFilter, maxFilterWords),
	}
	defer segmentBufferPool.Put(reader.buffer)
	for len(paths) > 0 && ctx.Err() == nil {
		dirPath, count := filepath.Dir(paths[0]), 1
		for count < len(paths) && filepath.Dir(paths[count]) == dirPath {
			count++
		}
		if dir, err := disk.openRoot(dirPath); err == nil {
			for i, isReliable := 0, true; i < count && isReliable && ctx.Err() == nil; i++ {
				var entry *cacheEntry
				if entry, isReliable = reader.readEntry(dir, filepath.Base(paths[i])); entry != nil && !c.addEntry(entry) {
					dir.Close()
					return
				}
			}
			dir.Close()
		}
		paths = paths[count:]
	}
}

// An entryReader computes cache entries, for one goroutine.
type entryReader struct {
	minAge  time.Duration
	buffer  *segmentBuffer
	scratch trigramFilter
}

// readEntry returns the entry for the file name in dir, or for dir if name is ".". The entry is nil
// if that is unreadable or too new. isReliable is false if its file system has no reliable change times.
func (r *entryReader) readEntry(dir *os.Root, name string) (_ *cacheEntry, isReliable bool) {
	// The key precedes the content, so a change during the read makes the entry unreachable.
	latestChangeTime := time.Now().Add(-r.minAge)
	file, err := dir.OpenFile(name, os.O_RDONLY|openNonBlocking, 0)
	if err != nil {
		return nil, true
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, true
	}
	entry := &cacheEntry{key: fstatKey(file, info)}
	switch {
	case entry.key == statKey{}:
		return nil, false
	case entry.key.getChangeTime().After(latestChangeTime):
		return nil, true
	case info.IsDir():
		entry.listing, err = convertDirEntries(file.ReadDir(-1))
		slices.SortFunc(entry.listing, compareEntries)
	case info.Mode().IsRegular() && info.Size() <= maxCachedFileBytes:
		err = r.readContent(entry, sizedReader{file, info.Size()})
	}
	if err != nil {
		return nil, true
	}
	return entry, true
}

// readContent sets the fields of entry that describe the content of file.
func (r *entryReader) readContent(entry *cacheEntry, file fileReader) error {
	whole, err := readFirstSegment(file, r.buffer, true)
	if entry.isBinary = errors.Is(err, ErrBinary); entry.isBinary {
		return nil
	}
	// A case-insensitive k or s also matches these runes, which have other trigrams.
	body := whole.text.body
	hasCaseVariant := strings.Contains(body, nonASCIICaseVariants['k']) || strings.Contains(body, nonASCIICaseVariants['s'])
	if !isUTF16(whole.text.bom) && !hasCaseVariant {
		entry.filter, entry.invalidUTF8 = newTrigramFilter(body, r.scratch), !utf8.ValidString(body)
	}
	return err
}

// addEntry replaces any entry for the same file with entry, and reports whether it fit.
func (c *searchCache) addEntry(entry *cacheEntry) bool {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	id, searchCount, maxBytes := entry.key.getFileID(), c.searchCount.Load(), cmp.Or(c.maxBytes, maxSearchCacheBytes)
	evict := func(id [2]int64) {
		c.size -= c.entries[id].size()
		delete(c.entries, id)
	}
	if c.entries[id] != nil {
		evict(id)
	}
	if c.size+entry.size() > maxBytes {
		for id, other := range c.entries {
			if other.lastSearch.Load() < searchCount-maxIdleSearches {
				evict(id)
			}
		}
	}
	if c.size+entry.size() > maxBytes {
		return false
	}
	if c.entries == nil {
		c.entries = map[[2]int64]*cacheEntry{}
	}
	entry.lastSearch.Store(searchCount)
	c.entries[id], c.size = entry, c.size+entry.size()
	return true
}

// Filters.

// A trigramFilter is a Bloom filter, with one hash function, of the three-byte substrings
// of a text, ignoring ASCII case. Its length is a power of two.
type trigramFilter []uint64

const (
	maxFilterWords = 1 << 15
	// maxFilterDensity bounds the fraction of set bits, which is the false positive rate for one
	// trigram. With 0.12, filters are 4 times as large, and no search is 1.3 times as fast.
	maxFilterDensity = 0.45
)

// hashTrigrams yields the hash of each trigram of s.
func hashTrigrams(s string) iter.Seq[uint32] {
	return func(yield func(uint32) bool) {
		var window uint32 // the last three bytes, in its high bits
		for i := range len(s) {
			window = (window | uint32(s[i]|asciiCaseBit)) << 8
			if i >= 2 && !yield(uint32(uint64(window)*0x9E3779B97F4A7C15>>40)) {
				return
			}
		}
	}
}

// newTrigramFilter returns the filter for s. It sets the bits in a prefix of scratch, which has
// maxFilterWords, and then folds that in half while maxFilterDensity allows.
func newTrigramFilter(s string, scratch trigramFilter) trigramFilter {
	f := scratch[:min(1<<bits.Len(uint(len(s)/16)), maxFilterWords)]
	clear(f)
	for hash := range hashTrigrams(s) {
		f[int(hash/64)&(len(f)-1)] |= 1 << (hash % 64)
	}
	for half := len(f) / 2; half > 0; half /= 2 {
		bitCount := 0
		for i := range half {
			bitCount += bits.OnesCount64(f[i] | f[half+i])
		}
		if float64(bitCount) > maxFilterDensity*64*float64(half) {
			break
		}
		for i := range half {
			f[i] |= f[half+i]
		}
		f = f[:half]
	}
	return slices.Clone(f)
}

// mayContainAll returns false only if the text of f lacks a trigram with one of hashes.
func (f trigramFilter) mayContainAll(hashes []uint32) bool {
	return !slices.ContainsFunc(hashes, func(hash uint32) bool { return f[int(hash/64)&(len(f)-1)]&(1<<(hash%64)) == 0 })
}
