package hashline

import "slices"

// This file issues anchors for a history's current version, and resolves the anchors
// of any version to current lines.
//
// A versioned hash is the hash of the line number plus the version's tag, so
// subtraction recovers the version and no table of anchors is needed. A plain hash
// identifies no version, and duplicate lines share it. Each version therefore records
// its plain anchors in plainRows, and a recorded anchor is never issued for another line.

// An anchorMode selects the hashes that a call displays and accepts.
type anchorMode struct {
	plain      bool // use the plain hashes that Hash computes, unless they are ambiguous
	sparse     bool // display an anchor only on the first line of each span
	hashLength int  // number of letters in a hash
}

var (
	versionedMode = anchorMode{hashLength: longHashLength}
	plainMode     = anchorMode{plain: true, hashLength: longHashLength}
	shortMode     = anchorMode{plain: true, hashLength: shortHashLength}
)

// An anchorHasher computes the hash that is displayed for each line of one version.
type anchorHasher struct {
	anchorMode
	tag        uint16
	history    *fileHistory // records the plain anchors already issued; may be nil
	lineHasher *lineHasher
}

func newAnchorHasher(mode anchorMode, tag uint16) anchorHasher {
	hasher := anchorHasher{anchorMode: mode, tag: tag}
	if mode.plain {
		hasher.lineHasher = new(lineHasher)
	}
	return hasher
}

// anchorHasher returns a hasher for the current version. The hasher is valid until h changes.
// If forEditReply is set, it uses the version's replyTag instead of its tag.
func (h *fileHistory) anchorHasher(mode anchorMode, forEditReply bool) anchorHasher {
	hasher := newAnchorHasher(mode, h.currentVersion().tag)
	if forEditReply {
		hasher.tag = h.currentVersion().replyTag
	}
	switch mode {
	case shortMode:
		limitPlainRows(h, maxShortHashVersions)
	case plainMode:
		limitPlainRows(h, maxVersions)
	}
	if mode.plain && len(h.versions) > 1 {
		hasher.history = h
	}
	return hasher
}

// hash returns the hash to display for the line with this index and text.
func (a *anchorHasher) hash(line int, text string) uint16 {
	if !a.plain {
		return versionedHash(line, a.tag)
	}
	hash, _ := a.lineHasher.hashLine(line+1, text)
	if a.history == nil || !a.isIssuedForOtherLine(line, hash) {
		return hash
	}
	hash = versionedHash(line, a.tag)
	for a.isIssuedForOtherLine(line, hash) {
		hash++
	}
	return hash
}

// isIssuedForOtherLine reports whether some version issued the plain anchor (line, hash) for a
// line that is no longer at index line.
func (a *anchorHasher) isIssuedForOtherLine(line int, hash uint16) bool {
	h, hashLength := a.history, a.hashLength
	if hashLength == longHashLength && !h.mayHaveIssued(line, hash) {
		return false
	}
	for v := len(h.versions) - 1; v >= 0; v-- {
		if !h.versions[v].hasPlainRow(line, hash, hashLength) {
			continue
		}
		if !relocateLine(h, v, line).isAt(line) {
			return true
		}
		if hashLength == longHashLength {
			return false // any earlier version issued this anchor for the same line
		}
	}
	return false
}

// hasPlainRow reports whether v issued, for line, a hash that ends in the last hashLength letters of hash.
func (v *version) hasPlainRow(line int, hash uint16, hashLength int) bool {
	rows := v.plainRows
	if len(rows) == 0 || line < int(rows[0].line) || line > int(rows[len(rows)-1].line) {
		return false
	}
	i := line - int(rows[0].line) // fast path: the index of line if rows has no gaps
	found := i < len(rows) && int(rows[i].line) == line
	if !found {
		i, found = searchRows(rows, line)
	}
	return found && sameHash(rows[i].hash, hash, hashLength)
}

// searchRows finds line in rows by binary search.
func searchRows(rows []printedRow, line int) (int, bool) {
	return slices.BinarySearchFunc(rows, line, func(r printedRow, line int) int { return int(r.line) - line })
}

// mergeRows merges older and newer, which are sorted by line. If both have a row for a line,
// the row from newer is kept. It modifies neither slice, but may return newer itself.
func mergeRows(older, newer []printedRow) []printedRow {
	if len(older) == 0 {
		return newer
	}
	merged := make([]printedRow, 0, max(len(older), len(newer)))
	for _, row := range newer {
		for ; len(older) > 0 && older[0].line <= row.line; older = older[1:] {
			if older[0].line < row.line {
				merged = append(merged, older[0])
			}
		}
		merged = append(merged, row)
	}
	return append(merged, older...)
}

const (
	// maxShortHashVersions is the maximum number of versions that keep their plainRows in
	// shortMode. It is less than 256, the number of two-letter hashes, so every line has an
	// unissued hash.
	maxShortHashVersions = 200
	// maxPlainRows is the maximum number of plain rows in a history. limitPlainRows raises the
	// limit to 8 rows per line for a large file.
	maxPlainRows = 1 << 16
)

// limitPlainRows drops the plainRows of the least recently used versions if h has more than
// maxRows plain rows, or if more than maxVersionCount versions have plain rows. The first and
// the current version always keep their rows.
func limitPlainRows(h *fileHistory, maxVersionCount int) {
	maxRows, rowCount, versionCount := max(maxPlainRows, 8*h.currentVersion().lineCount), 0, 0
	for i := range h.versions {
		rowCount += len(h.versions[i].plainRows)
		versionCount += min(len(h.versions[i].plainRows), 1)
	}
	if rowCount <= maxRows && versionCount <= maxVersionCount {
		return
	}
	for _, i := range slices.Backward(h.sortByRecency()[1:]) {
		isOverLimit := rowCount > maxRows*3/4 || versionCount > maxVersionCount // the 25% margin makes pruning infrequent
		if v := &h.versions[i]; isOverLimit && i > 0 && v.plainRows != nil {
			rowCount, versionCount = rowCount-len(v.plainRows), versionCount-1
			v.plainRows, h.incomplete = nil, true
		}
	}
}

// A resolvedAnchor is the current position of the line that an anchor names.
type resolvedAnchor struct {
	linePosition
	match           anchorMatch
	version         int // index of the version that the anchor was issued for, or noVersion
	editVersion     int // version created by the edit whose reply issued the anchor, or noVersion
	unissuedVersion int // version that the hash matches if this ledger did not issue the anchor, or noVersion
	spanOffset      int // distance of the line from the anchor's own line, in the anchor's version
}

// An anchorMatch says how an anchor was matched with a line.
type anchorMatch uint8

const (
	matchNone      anchorMatch = iota
	matchVersion               // the anchor belongs to a version in the history
	matchComputed              // the anchor was never issued, but has the plain hash of the line at its index
	matchNearby                // the anchor was never issued, but has the plain hash of a unique nearby line
	matchAmbiguous             // the anchor matches two lines
)

// isValid reports whether the anchor names exactly one current line.
func (a resolvedAnchor) isValid() bool {
	return a.match != matchNone && a.match != matchAmbiguous && a.status == linePresent
}

// newUnversionedAnchor returns a resolvedAnchor at line that belongs to no version.
func newUnversionedAnchor(match anchorMatch, line int) resolvedAnchor {
	return resolvedAnchor{linePosition: linePosition{line: line}, match: match, version: noVersion, editVersion: noVersion, unissuedVersion: noVersion}
}

// newVersionedAnchor returns a resolvedAnchor for line, an index in version v.
func newVersionedAnchor(h *fileHistory, v, line int) resolvedAnchor {
	return resolvedAnchor{linePosition: relocateLine(h, v, line), match: matchVersion, version: v, editVersion: noVersion, unissuedVersion: noVersion}
}

// An anchorResolver resolves anchors against the current version of history. history.text must
// not be nil. The resolver does not modify the history.
type anchorResolver struct {
	history    *fileHistory
	mode       anchorMode
	lineByHash []int32 // a cache for findUniqueLine
}

// resolve resolves anchor a against the current version. Even if a matches no line, the
// result's line is a valid index in r.history.text, or 0 if that text is empty.
func (r *anchorResolver) resolve(a Anchor) resolvedAnchor {
	resolved := r.resolveVersioned(a)
	if r.mode.plain && a.Quote == "" { // a plain hash identifies no version in which to find the quote
		resolved = r.resolvePlain(a, resolved)
	}
	return r.clamp(resolved)
}

// resolveBelow resolves the line that was offset lines below a in the version of head, the
// result of resolve(a).
func (r *anchorResolver) resolveBelow(a Anchor, head resolvedAnchor, offset int) resolvedAnchor {
	head.linePosition, head.spanOffset = relocateLine(r.history, head.version, a.Line-1+offset), offset
	return r.clamp(head)
}

// clamp returns resolved with its line limited to the current text.
func (r *anchorResolver) clamp(resolved resolvedAnchor) resolvedAnchor {
	if resolved.isValid() && resolved.line >= r.history.text.lineCount() {
		resolved.match = matchNone
	}
	resolved.line = max(min(resolved.line, r.history.text.lineCount()-1), 0)
	return resolved
}

// extractTag returns the version tag of a, if it is a versioned anchor.
func extractTag(a Anchor) uint16 {
	hash, _ := parseHash(a.Hash)
	return hash - versionedHash(a.Line-1, 0)
}

// resolveVersioned resolves a as a versioned anchor.
func (r *anchorResolver) resolveVersioned(a Anchor) resolvedAnchor {
	line, tag := a.Line-1, extractTag(a)
	index := r.history.findByTag(tag)
	if len(a.Hash) != longHashLength || index == noVersion || !r.acceptsTag(index, tag, line) {
		return newUnversionedAnchor(matchNone, line)
	}
	v := &r.history.versions[index]
	resolved := newVersionedAnchor(r.history, index, line)
	if !v.hasIssued(tag, line) {
		resolved.unissuedVersion = index
	}
	switch {
	case tag != v.replyTag:
	case v.source == sourceEdit:
		resolved.editVersion = index
	case v.source == sourceFormatter:
		resolved.editVersion = v.parent
	}
	return resolved
}

// hasIssued reports whether this ledger issued an anchor for line with tag, which must be
// v.tag or v.replyTag.
func (v *version) hasIssued(tag uint16, line int) bool {
	if tag == v.tag {
		return v.issued.contains(line)
	}
	return v.issuedInReply.contains(line)
}

// maxRecentTags limits the number of recent tags that acceptsTag accepts for a line. With two
// more tags each for the current version, the first version and the oldest issuing version, at
// most 16 hashes are valid, so a fabricated anchor matches with a probability of at most
// 1/4,096.
const maxRecentTags = 10

// acceptsTag reports whether tag, a tag of h.versions[index], is valid in an anchor for line.
// Both tags of the current and the first version are accepted, since an earlier process may
// have issued them. Any other tag must have been issued for line, and must either be among the
// maxRecentTags most recently used tags for line or belong to the oldest version that issued
// line.
func (r *anchorResolver) acceptsTag(index int, tag uint16, line int) bool {
	h, candidate := r.history, &r.history.versions[index]
	isAlwaysAccepted := func(i int) bool { return i == h.current || i == 0 }
	switch {
	case line >= candidate.lineCount:
		return false
	case isAlwaysAccepted(index):
		return true
	case !candidate.allIssued && !candidate.hasIssued(tag, line):
		return false
	}
	recentCount, isOldest := 0, true
	for i := range h.versions {
		v := &h.versions[i]
		for _, tag := range [...]uint16{v.tag, v.replyTag} {
			if isAlwaysAccepted(i) || !v.allIssued && !v.hasIssued(tag, line) {
				continue
			}
			if v.lastUsed >= candidate.lastUsed {
				recentCount++
			}
			isOldest = isOldest && i >= index
		}
	}
	return isOldest || recentCount <= maxRecentTags
}

// maxNearbyDistance is the maximum distance, in lines, between the line number of an unissued
// plain anchor and the line that it matches.
const maxNearbyDistance = 20

// resolvePlain resolves a in a plain mode. versioned is the result of resolveVersioned.
func (r *anchorResolver) resolvePlain(a Anchor, versioned resolvedAnchor) resolvedAnchor {
	line, resolved := a.Line-1, versioned
	if v := r.findLastIssuer(a); v != noVersion {
		resolved = newVersionedAnchor(r.history, v, line)
		resolved.unissuedVersion = versioned.unissuedVersion
		if len(a.Hash) == shortHashLength && r.hasShortHashCollision(a, resolved.linePosition) {
			resolved.match = matchAmbiguous
		}
	}
	switch {
	case resolved.match == matchVersion && !resolved.isAt(line) && r.matchesAtIndex(a):
		resolved.match = matchAmbiguous // the caller may have computed the anchor for a duplicate now at this index
	case resolved.match != matchNone || r.history.incomplete:
	case r.matchesAtIndex(a):
		return newUnversionedAnchor(matchComputed, line)
	default:
		if nearby := r.findUniqueLine(a); nearby >= 0 && max(nearby-line, line-nearby) <= maxNearbyDistance {
			return newUnversionedAnchor(matchNearby, nearby)
		}
	}
	return resolved
}

// findLastIssuer returns the most recently used version that issued the plain anchor a, or noVersion.
func (r *anchorResolver) findLastIssuer(a Anchor) int {
	hash, _ := parseHash(a.Hash)
	last := noVersion
	for v := range r.history.versions {
		isLater := last == noVersion || r.history.versions[v].lastUsed > r.history.versions[last].lastUsed
		if isLater && r.history.versions[v].hasPlainRow(a.Line-1, hash, len(a.Hash)) {
			last = v
		}
	}
	return last
}

// hasShortHashCollision reports whether the two-letter a.Hash is also the suffix of a hash
// that was issued, with line number a.Line, for a line other than the one at position.
func (r *anchorResolver) hasShortHashCollision(a Anchor, position linePosition) bool {
	hash, _ := parseHash(a.Hash)
	for v := range r.history.versions {
		if !r.history.versions[v].hasPlainRow(a.Line-1, hash, shortHashLength) {
			continue
		}
		other := relocateLine(r.history, v, a.Line-1)
		bothAbsent := position.status != linePresent && other.status != linePresent
		bothSame := position.status == linePresent && other.isAt(position.line)
		if !bothAbsent && !bothSame {
			return true
		}
	}
	return false
}

// matchesAtIndex reports whether a.Hash matches the plain hash of line a.Line in the current
// version.
func (r *anchorResolver) matchesAtIndex(a Anchor) bool {
	if a.Line > r.history.text.lineCount() {
		return false
	}
	expected, _ := parseHash(a.Hash)
	hash, _ := new(lineHasher).hashLine(a.Line, r.history.text.line(a.Line-1))
	return sameHash(hash, expected, len(a.Hash))
}

// findUniqueLine returns the index of the only current line whose four-letter plain hash is
// a.Hash. It returns -1 if there is no such unique line, or if the line contains no letter or
// digit.
func (r *anchorResolver) findUniqueLine(a Anchor) int {
	if len(a.Hash) != longHashLength {
		return -1
	}
	if r.lineByHash == nil {
		const unused, notUnique = -2, -1
		r.lineByHash = slices.Repeat([]int32{unused}, 1<<16)
		var hasher lineHasher
		for i := range r.history.text.lineCount() {
			hash, classes := hasher.hashLine(i+1, r.history.text.line(i))
			if r.lineByHash[hash] == unused && classes&classWord != 0 {
				r.lineByHash[hash] = int32(i)
			} else {
				r.lineByHash[hash] = notUnique
			}
		}
	}
	hash, _ := parseHash(a.Hash)
	return max(int(r.lineByHash[hash]), -1)
}

// recognizes reports whether a is, or was, an anchor of this file.
func (r *anchorResolver) recognizes(a Anchor) bool {
	if r.resolveVersioned(a).match == matchVersion {
		return true
	}
	return r.mode.plain && (r.findLastIssuer(a) != noVersion || r.matchesAtIndex(a))
}

// hasIssuedPlainRow reports whether any version in h issued row.hash for row.line.
func hasIssuedPlainRow(h *fileHistory, row printedRow) bool {
	line := int(row.line)
	return h.mayHaveIssued(line, row.hash) &&
		slices.ContainsFunc(h.versions, func(v version) bool { return v.hasPlainRow(line, row.hash, longHashLength) })
}

// A plainRowFilter is a Bloom filter that avoids searching every version for a plain row that
// was never issued. It makes a read and an edit 1.5 times as fast with 30 versions, and 3
// times as fast with 400.
type plainRowFilter struct {
	bloom      bloomFilter // nil until mayHaveIssued exceeds minVersions and minQueries
	capacity   int         // number of rows that can still be added to bloom
	queryCount int         // number of queries made while bloom is nil
}

// add inserts rows into f, or resets f if len(rows) exceeds f.capacity.
func (f *plainRowFilter) add(rows []printedRow) {
	if f.capacity < len(rows) {
		*f = plainRowFilter{}
		return
	}
	f.capacity -= len(rows)
	for _, row := range rows {
		f.bloom.add(plainRowKey(int(row.line), row.hash))
	}
}

func plainRowKey(line int, hash uint16) uint64 {
	const goldenRatio = 0x9E3779B97F4A7C15
	key := (uint64(line)<<16 | uint64(hash)) * goldenRatio
	return (key ^ key>>32) * goldenRatio
}

// mayHaveIssued reports whether some version may have issued the plain anchor (line, hash). It
// can return false positives, but no false negatives.
func (h *fileHistory) mayHaveIssued(line int, hash uint16) bool {
	const minVersions, minQueries, rowsPerWord = 16, 300, 4
	f := &h.plainRowFilter
	if f.bloom == nil {
		f.queryCount++
		if len(h.versions) <= minVersions || f.queryCount <= minQueries {
			return true
		}
		for v := range h.versions {
			f.capacity += 2 * len(h.versions[v].plainRows)
		}
		f.bloom = make(bloomFilter, f.capacity/rowsPerWord+1)
		for v := range h.versions {
			f.add(h.versions[v].plainRows)
		}
	}
	return f.bloom.mayContain(plainRowKey(line, hash))
}
