package hashline

import (
	"cmp"
	"math"
	"math/bits"
	"math/rand/v2"
	"slices"
	"sort"
	"strings"
)

// A lineChange says that the lines old of one version of a file correspond to the
// lines new of another. It is the only representation of a change to lines: the
// planner builds it, the ledger stores and traces it, and the renderer prints it.
//
// A diff is a list of lineChanges in file order. The lines between two of them
// are equal in both versions.
type lineChange struct {
	kind     changeKind
	bulk     bool // made by an edit that replaces every match
	old, new lineRange
	// from is the old index of the line new.lo, if kind.preservesIdentity. It equals
	// old.lo unless the lines were moved; old is then the empty range at the destination.
	from int
}

// A changeKind is one way in which lines can change or, as a mask, a set of them.
// The zero changeKind means that the lines are unchanged.
type changeKind uint16

const (
	// changeInserted means that the new lines were given whole. They replace the old lines, if any.
	changeInserted changeKind = 1 << iota
	// changeDeleted marks the gap that deleted or moved lines left. Only traced changes have it.
	changeDeleted
	// changeModified means that a substring was replaced within each line.
	changeModified
	// changeReindented means that the leading whitespace of each line changed.
	changeReindented
	// changeRespaced means that the whitespace inside each line changed.
	changeRespaced
	// changeMoved means that the new lines came unchanged from elsewhere in the file.
	changeMoved
	// changeMovedAway means that the old lines went elsewhere.
	changeMovedAway
	// changeCopied means that the new lines are a copy, or came from another file.
	changeCopied
	// changeSplit means that a substring replacement split or joined lines.
	changeSplit
)

// preservesIdentity reports whether an anchor of an old line resolves to the new line.
func (k changeKind) preservesIdentity() bool {
	return k&(changeMoved|changeModified|changeReindented) != 0
}

// maxAlignedLines is the largest line count of a version that is aligned with
// another. Alignment takes about 100 bytes a line, however short the lines are.
const maxAlignedLines = 2_000_000

// diffTexts returns the lines in which old and new differ by any byte. The result
// is for display: which of two duplicate lines it takes as unchanged is arbitrary.
func diffTexts(old, new *text) []lineChange {
	equal := func(i, j int) bool { return old.slice(i, i+1) == new.slice(j, j+1) }
	a, b := old.allLines(), new.allLines()
	for a.len() > 0 && b.len() > 0 && equal(a.lo, b.lo) {
		a.lo++
		b.lo++
	}
	for a.len() > 0 && b.len() > 0 && equal(a.hi-1, b.hi-1) {
		a.hi--
		b.hi--
	}
	return diffRanges(old, a, new, b, equal)
}

// diffRanges returns the diff from lines a of old to lines b of new. Old line i and
// new line j are unchanged only if runLineAligner pairs them and equal(i, j) is true.
func diffRanges(old *text, a lineRange, new *text, b lineRange, equal func(i, j int) bool) []lineChange {
	if a.len()+b.len() == 0 {
		return nil
	}
	cannotAlign := min(a.len(), b.len()) == 0 || max(a.len(), b.len()) > maxAlignedLines
	if cannotAlign || a.len() == 1 && !b.containsFunc(func(j int) bool { return equal(a.lo, j) }) {
		return []lineChange{{kind: changeInserted, old: a, new: b}}
	}
	newIndex := runLineAligner(computeFingerprints(old, a), computeFingerprints(new, b)).newIndex
	for i, j := range newIndex {
		if j >= 0 && !equal(a.lo+i, b.lo+int(j)) {
			newIndex[i] = -1
		}
	}
	changes := findGaps(newIndex, b.len())
	for i, c := range changes {
		changes[i].old, changes[i].new = c.old.shift(a.lo), c.new.shift(b.lo)
	}
	return changes
}

// The rest of this file aligns the lines of two versions of a file, given their fingerprints.
// An alignment is a slice newIndex: old line i matches new line newIndex[i], or
// none if that is -1. The indexes increase, and matched lines have equal content.

// alignLines returns the alignment of old with new, the result of an external change.
//
// A diff maximizes the number of matches. alignLines minimizes false matches,
// because a false match sends an edit to the wrong line, and a missed match only
// causes a refusal. It runs patience diff on the content of the lines, and each
// later pass only drops matches. Matching by nesting would pair more lines, some
// falsely: if a function's header is deleted, its body nests in the function above.
//
// It takes O(n log n) time and O(n) memory.
func alignLines(old, new []fingerprint) []int32 {
	a := runLineAligner(old, new)
	a.dropMovedMatches(old)
	dropAmbiguousMatches(old, new, a.lineCounter, a.newIndex)
	return a.newIndex
}

// findGaps returns the gaps of an alignment, in order. A gap is the unmatched lines
// between two matches; one of its ranges may be empty.
func findGaps(newIndex []int32, newLineCount int) []lineChange {
	var gaps []lineChange
	oldStart, newStart := 0, 0
	endGap := func(oldEnd, newEnd int) {
		if oldEnd > oldStart || newEnd > newStart {
			gaps = append(gaps, lineChange{kind: changeInserted, old: lineRange{oldStart, oldEnd}, new: lineRange{newStart, newEnd}})
		}
		oldStart, newStart = oldEnd+1, newEnd+1
	}
	for i, j := range newIndex {
		if j >= 0 {
			endGap(i, int(j))
		}
	}
	endGap(len(newIndex), newLineCount)
	return gaps
}

// Matching by content.

// maxDiffDepth limits the recursion of matchRanges, and so the number of times
// that a line is visited, for any input.
const maxDiffDepth = 16

// A lineAligner implements patience diff: it matches the lines that are unique in both
// versions and in the same order, then recurses between them.
type lineAligner struct {
	lineCounter                // by content; all counts are zero between uses
	movedOld, movedNew []bool  // lines of moved blocks, which must not match
	newIndex           []int32 // the alignment so far
}

// A uniqueLine is a line that occurs exactly once in each of two ranges.
type uniqueLine struct{ oldIndex, newIndex int32 }

// runLineAligner matches all of old with all of new by content, drops no matches, and
// returns the final state.
func runLineAligner(old, new []fingerprint) *lineAligner {
	hashes := make([]uint64, 0, len(old)+len(new))
	for _, version := range [...][]fingerprint{old, new} {
		for _, line := range version {
			hashes = append(hashes, line.content)
		}
	}
	a := &lineAligner{
		lineCounter: newLineCounter(hashes, len(old)),
		movedOld:    make([]bool, len(old)),
		movedNew:    make([]bool, len(new)),
		newIndex:    slices.Repeat([]int32{-1}, len(old)),
	}
	a.matchRanges(lineRange{0, len(old)}, lineRange{0, len(new)}, 0)
	return a
}

// matchRanges matches the longest increasing subsequence of the unique lines of old
// and new, and recurses into the ranges between them. If there are no unique lines,
// or depth is maxDiffDepth, it matches the common prefix and suffix.
func (a *lineAligner) matchRanges(old, new lineRange, depth int) {
	if old.len() == 0 || new.len() == 0 {
		return
	}
	var unique []uniqueLine
	if depth < maxDiffDepth && !slices.Equal(a.oldIDs[old.lo:old.hi], a.newIDs[new.lo:new.hi]) {
		unique = a.findUniqueLines(old, new)
	}
	if len(unique) == 0 {
		a.matchPrefixAndSuffix(old, new)
		return
	}
	ordered := longestIncreasingSubsequence(unique)
	for _, line := range ordered {
		a.newIndex[line.oldIndex] = line.newIndex
	}
	// A unique line that is out of order has moved, so no line of its block may match.
	// Otherwise, when two functions are swapped, the last lines of one match those
	// of the other.
	for _, line := range unique {
		if a.newIndex[line.oldIndex] < 0 && !a.movedOld[line.oldIndex] {
			a.markMoved(int(line.oldIndex), int(line.newIndex), old, new)
		}
	}
	for _, line := range ordered {
		i, j := int(line.oldIndex), int(line.newIndex)
		a.matchRanges(lineRange{old.lo, i}, lineRange{new.lo, j}, depth+1)
		old.lo, new.lo = i+1, j+1
	}
	a.matchRanges(old, new, depth+1)
}

// matchPrefixAndSuffix matches the common prefix of old and new, then their common suffix.
func (a *lineAligner) matchPrefixAndSuffix(old, new lineRange) {
	for old.len() > 0 && new.len() > 0 && a.canMatch(old.lo, new.lo) {
		a.newIndex[old.lo] = int32(new.lo)
		old.lo++
		new.lo++
	}
	for old.len() > 0 && new.len() > 0 && a.canMatch(old.hi-1, new.hi-1) {
		old.hi--
		new.hi--
		a.newIndex[old.hi] = int32(new.hi)
	}
}

// canMatch reports whether old line i and new line j are equal and neither has moved.
func (a *lineAligner) canMatch(i, j int) bool {
	return a.oldIDs[i] == a.newIDs[j] && !a.movedOld[i] && !a.movedNew[j]
}

// findUniqueLines returns the unique lines of old and new that can match, by oldIndex.
func (a *lineAligner) findUniqueLines(old, new lineRange) []uniqueLine {
	a.addLines(old, new)
	defer a.resetLines(old, new)
	unique := make([]uniqueLine, 0, min(old.len(), new.len()))
	for i := old.lo; i < old.hi; i++ {
		if count := a.countOld(i); count.isUnique() && a.canMatch(i, int(count.lastNewIndex)) {
			unique = append(unique, uniqueLine{int32(i), count.lastNewIndex})
		}
	}
	return unique
}

// longestIncreasingSubsequence returns a longest subsequence of lines in which newIndex
// increases. It takes O(n log n) time, by binary search. lines must not be empty.
func longestIncreasingSubsequence(lines []uniqueLine) []uniqueLine {
	// tails[n] is the line with the least newIndex that ends a subsequence of length n+1.
	var tails []int32
	predecessor := make([]int32, len(lines))
	for k, line := range lines {
		n := sort.Search(len(tails), func(n int) bool { return lines[tails[n]].newIndex > line.newIndex })
		if n == len(tails) {
			tails = append(tails, 0)
		}
		tails[n] = int32(k)
		if n > 0 {
			predecessor[k] = tails[n-1]
		}
	}
	subsequence := make([]uniqueLine, len(tails))
	k := tails[len(tails)-1]
	for n := range slices.Backward(subsequence) {
		subsequence[n] = lines[k]
		k = predecessor[k]
	}
	return subsequence
}

// markMoved marks as moved the longest run of equal lines that includes old line i
// and new line j, within the ranges old and new.
func (a *lineAligner) markMoved(i, j int, old, new lineRange) {
	for i > old.lo && j > new.lo && a.oldIDs[i-1] == a.newIDs[j-1] {
		i--
		j--
	}
	for i < old.hi && j < new.hi && a.oldIDs[i] == a.newIDs[j] {
		a.movedOld[i] = true
		a.movedNew[j] = true
		i++
		j++
	}
}

// dropMovedMatches detects moved blocks that have no unique line. A non-blank line
// that is unmatched exactly once in each version has moved, and so have the equal
// lines around it: their matches with other lines are dropped.
func (a *lineAligner) dropMovedMatches(old []fingerprint) {
	const radius = 64 // lines scanned in each direction, to keep the time linear
	gaps := findGaps(a.newIndex, len(a.newIDs))
	for _, gap := range gaps {
		a.addLines(gap.old, gap.new)
	}
	clear(a.movedOld)
	clear(a.movedNew)
	for _, gap := range gaps {
		for i := gap.old.lo; i < gap.old.hi; i++ {
			if count := a.countOld(i); count.isUnique() && old[i].kind != blankLine && !a.movedOld[i] {
				window := lineRange{max(i-radius, 0), min(i+radius, len(old))}
				a.markMoved(i, int(count.lastNewIndex), window, lineRange{0, len(a.newIDs)})
			}
		}
	}
	clear(a.counts)
	for i, j := range a.newIndex {
		if j >= 0 && !a.canMatch(i, int(j)) {
			a.newIndex[i] = -1
		}
	}
}

// A lineCounter counts the occurrences of each distinct line in some ranges of two
// versions. Adding or resetting a range takes time proportional to its length.
type lineCounter struct {
	oldIDs, newIDs []int32 // immutable: each line's index in counts; equal for equal lines
	counts         []lineCount
}

// A lineCount is the number of occurrences of a line in each version, and the index
// of its last occurrence in the new version.
type lineCount struct{ inOld, inNew, lastNewIndex int32 }

func (c lineCount) isUnique() bool { return c.inOld == 1 && c.inNew == 1 }
func (c lineCount) isZero() bool   { return c.inOld == 0 && c.inNew == 0 }

// newLineCounter returns a counter with zero counts. hashes has a hash for each of
// the oldLineCount lines of the old version, followed by those of the new version.
func newLineCounter(hashes []uint64, oldLineCount int) lineCounter {
	// Assign the IDs with a linear-probing hash table, which makes alignLines 1.35 times
	// as fast as a Go map does. A slot holds 1 + the index of a hash's first occurrence.
	// The multiplier is random to prevent hash flooding; the IDs do not depend on it.
	slotBits := bits.Len(uint(len(hashes) + len(hashes)/2))
	table := make([]int32, 1<<slotBits)
	multiplier := rand.Uint64() | 1
	ids := make([]int32, len(hashes))
	idCount := int32(0)
	for i, hash := range hashes {
		slot := int(hash * multiplier >> (64 - slotBits))
		for table[slot] != 0 && hashes[table[slot]-1] != hash {
			slot = (slot + 1) & (len(table) - 1)
		}
		if table[slot] == 0 {
			table[slot] = int32(i + 1)
			ids[i] = idCount
			idCount++
		}
		ids[i] = ids[table[slot]-1]
	}
	return lineCounter{ids[:oldLineCount], ids[oldLineCount:], make([]lineCount, idCount)}
}

// countOld and countNew return the count of the line at an index of each version.
func (c *lineCounter) countOld(i int) lineCount { return c.counts[c.oldIDs[i]] }
func (c *lineCounter) countNew(j int) lineCount { return c.counts[c.newIDs[j]] }

// addLines adds the lines in old and new to the counts.
func (c *lineCounter) addLines(old, new lineRange) {
	for _, id := range c.oldIDs[old.lo:old.hi] {
		c.counts[id].inOld++
	}
	for j := new.lo; j < new.hi; j++ {
		count := &c.counts[c.newIDs[j]]
		count.inNew++
		count.lastNewIndex = int32(j)
	}
}

// resetLines sets the counts of the lines in old and new to zero.
func (c *lineCounter) resetLines(old, new lineRange) {
	for _, id := range c.oldIDs[old.lo:old.hi] {
		c.counts[id] = lineCount{}
	}
	for _, id := range c.newIDs[new.lo:new.hi] {
		c.counts[id] = lineCount{}
	}
}

// Ambiguous matches.

// A match is reliable with respect to a gap if the gap has no line with its content.
const (
	// minReliableMatches is the number of reliable matches that confirm the matches
	// beyond them. One is not enough: it may be a line that was rewritten in the
	// original block, and remains only in a pasted copy.
	minReliableMatches = 2

	// minCopiedMatches is the number of matches beyond a reliable one that a gap must
	// repeat, in order, to count as a copy although their paths differ. Shorter repeats
	// are common: a new guard clause ends with the same lines as the block below it.
	minCopiedMatches = 5
)

// An ambiguityFilter drops the matches of an alignment that have a plausible
// alternative. The path of a line is defined at appendPathHashes.
type ambiguityFilter struct {
	// Immutable.
	old, new   lineTree
	fileByPath lineCounter // all lines of both versions, by content and path

	// The lines of the current gap.
	gapByContent lineCounter
	gapByPath    lineCounter // by content and path

	newIndex []int32
}

// dropAmbiguousMatches sets the ambiguous entries of newIndex to -1, in O(n) time.
// byContent is a counter of old and new by content, with zero counts.
func dropAmbiguousMatches(old, new []fingerprint, byContent lineCounter, newIndex []int32) {
	f := ambiguityFilter{old: newLineTree(old), new: newLineTree(new), gapByContent: byContent, newIndex: newIndex}
	for i, j := range newIndex {
		if j >= 0 {
			f.old.matched[i] = true
			f.new.matched[j] = true
		}
	}
	hashes := f.old.appendPathHashes(make([]uint64, 0, len(old)+len(new)))
	f.gapByPath = newLineCounter(f.new.appendPathHashes(hashes), len(old))
	f.fileByPath = f.gapByPath
	f.fileByPath.counts = slices.Clone(f.gapByPath.counts)
	f.fileByPath.addLines(lineRange{0, len(old)}, lineRange{0, len(new)})

	f.dropChangedPaths()
	f.dropNearGaps()
	f.dropIsolatedMatches()
}

// dropChangedPaths drops each match whose two lines have different paths. The new
// line's block may be a near copy that replaced the old line's block.
func (f *ambiguityFilter) dropChangedPaths() {
	for i, j := range f.newIndex {
		if j >= 0 && f.fileByPath.oldIDs[i] != f.fileByPath.newIDs[j] {
			f.newIndex[i] = -1
		}
	}
}

// dropNearGaps drops the matches next to each gap that may belong to an inserted or
// deleted duplicate. It examines all gaps first, so that drops do not cascade.
func (f *ambiguityFilter) dropNearGaps() {
	var ambiguous []lineRange
	for _, gap := range findGaps(f.newIndex, len(f.new.lines)) {
		f.gapByContent.addLines(gap.old, gap.new)
		f.gapByPath.addLines(gap.old, gap.new)
		// A gap only rewrites lines if its ranges have the same length and no common
		// line. They have one when, for example, a record is added and another removed.
		hasCommonLine := f.old.anyNonBlank(gap.old, func(i int) bool { return f.gapByPath.countOld(i).inNew > 0 })
		if hasCommonLine || gap.old.len() != gap.new.len() {
			above := f.countAmbiguous(gap, scanUp)
			below := f.countAmbiguous(gap, scanDown)
			ambiguous = append(ambiguous, lineRange{gap.old.lo - above, gap.old.hi + below})
		}
		f.gapByContent.resetLines(gap.old, gap.new)
		f.gapByPath.resetLines(gap.old, gap.new)
	}
	for _, lines := range ambiguous {
		f.dropMatches(lines)
	}
}

// The directions of a scan away from a gap, as increments of a line index.
const scanUp, scanDown = -1, +1

// countAmbiguous scans from gap, the current gap, in direction until it has passed
// minReliableMatches. It returns how many of the nearest matches are ambiguous.
func (f *ambiguityFilter) countAmbiguous(gap lineChange, direction int) int {
	i, j := gap.old.hi, gap.new.hi
	if direction == scanUp {
		i, j = gap.old.lo-1, gap.new.lo-1
	}
	// A line of the gap that the other version has, with the same path, suggests a
	// copy or a move.
	mayBeCopy := f.old.anyNonBlank(gap.old, func(i int) bool { return f.fileByPath.countOld(i).inNew > 0 }) ||
		f.new.anyNonBlank(gap.new, func(j int) bool { return f.fileByPath.countNew(j).inOld > 0 })
	var ambiguous, reliable, copied int
	for distance := 0; reliable < minReliableMatches; distance++ {
		inOld := 0 <= i && i < len(f.old.lines)
		inNew := 0 <= j && j < len(f.new.lines)
		if !inOld && !inNew {
			break // the start or end of both versions confirms the matches
		}
		if !inOld || !inNew || int(f.newIndex[i]) != j {
			if mayBeCopy {
				return distance // the run between two gaps has too few reliable matches
			}
			break
		}
		switch line := f.old.lines[i]; {
		case line.kind == blankLine:
			// Most gaps have a blank line, so this one is ambiguous only if the gap can
			// slide past it.
			if ambiguous == distance && f.canSlide(gap, i, j, direction) {
				ambiguous++
			}
		case !f.gapByPath.countOld(i).isZero():
			ambiguous = distance + 1
		case f.gapByContent.countOld(i).isZero():
			reliable++
		// In the remaining cases, the gap has this line's content with another path.
		case reliable == 0 && direction == scanUp:
			// The prefix is matched first, so an "else:" or "try:" matches the first
			// candidate. A closing bracket is confirmed by its opening line.
			mayBeCopy = true
			if distance == 0 && !line.isClosingBracket() {
				ambiguous = 1
			}
		case reliable > 0 && f.canSlide(gap, i, j, direction):
			copied++
			if copied >= minCopiedMatches {
				ambiguous = distance + 1
			}
		}
		i += direction
		j += direction
	}
	return ambiguous
}

// canSlide reports whether old line i and new line j, which are in direction from
// gap, would still match if gap were on their other side.
func (f *ambiguityFilter) canSlide(gap lineChange, i, j, direction int) bool {
	repeats := func(ids []int32, index, period int) bool {
		return period > 0 && ids[index-direction*period] == ids[index]
	}
	return repeats(f.gapByContent.oldIDs, i, gap.old.len()) || repeats(f.gapByContent.newIDs, j, gap.new.len())
}

// dropIsolatedMatches drops a run of matches between two gaps in two cases. It has
// only blank lines, which have no path, and is in a replaced block. Or it has one
// non-blank line and a blank line has moved across it, so that either may have moved.
func (f *ambiguityFilter) dropIsolatedMatches() {
	oldChanged, newChanged := f.old.findChangedSubtrees(), f.new.findChangedSubtrees()
	blankDelta := func(gap lineChange) int { return cmp.Compare(f.new.countBlank(gap.new), f.old.countBlank(gap.old)) }
	gaps := findGaps(f.newIndex, len(f.new.lines))
	for k := 1; k < len(gaps); k++ {
		above, below := gaps[k-1], gaps[k]
		between := lineRange{above.old.hi, below.old.lo}
		nonBlankCount := between.len() - f.old.countBlank(between)
		isInReplacedBlock := nonBlankCount == 0 && oldChanged[above.old.hi] && newChanged[above.new.hi]
		if isInReplacedBlock || nonBlankCount == 1 && blankDelta(above)*blankDelta(below) < 0 {
			f.dropMatches(between)
		}
	}
}

func (f *ambiguityFilter) dropMatches(old lineRange) {
	for i := old.lo; i < old.hi; i++ {
		f.newIndex[i] = -1
	}
}

// Nesting.

// computeParents returns the index of the line that encloses each line, or -1. The
// rules are the same for all languages:
//
//   - A line's parent is the nearest line above with less indentation.
//   - A closing bracket's parent is the nearest line above with no more indentation.
//   - If a line starts with "{", its parent is the line above at the same depth,
//     provided that line has a letter or digit.
//   - A heading encloses all lines up to the next heading of the same or a higher rank.
//   - A blank line has no parent and no children.
//
// A parent precedes its children. It takes O(n) time.
func computeParents(lines []fingerprint) []int32 {
	parents := slices.Repeat([]int32{-1}, len(lines))
	top := int32(-1) // top and its ancestors are the stack of lines that may enclose the next
	for i, line := range lines {
		if line.kind == blankLine {
			continue
		}
		for top >= 0 && !lines[top].canEnclose(line) {
			top = parents[top]
		}
		parents[i] = top
		top = int32(i)
	}
	return parents
}

// canEnclose reports whether f can be the parent of line, which is below it.
func (f fingerprint) canEnclose(line fingerprint) bool {
	if f.nestingLevel() != line.nestingLevel() {
		return f.nestingLevel() < line.nestingLevel()
	}
	if line.kind == openBraceLine {
		// A body is a child of its header, but a record is not a child of the previous one.
		return f.kind != openBraceLine && f.name != 0
	}
	return line.isClosingBracket()
}

// nestingLevel orders lines from outermost to innermost: headings, then the rest by depth.
func (f fingerprint) nestingLevel() int {
	if f.kind == headingLine {
		return int(f.depth) - (math.MaxUint16 + 1)
	}
	return int(f.depth)
}

func (f fingerprint) isClosingBracket() bool {
	return f.kind == closeBraceLine || f.kind == closeParenLine
}

// A lineTree is the lines of one version of an alignment, with their nesting.
type lineTree struct {
	lines   []fingerprint
	parents []int32 // from computeParents
	matched []bool  // before any ambiguous match is dropped
}

func newLineTree(lines []fingerprint) lineTree {
	return lineTree{lines, computeParents(lines), make([]bool, len(lines))}
}

// appendPathHashes appends to hashes, for each line, a hash of its content and its
// path, which is the names of its ancestors. Lines with equal hashes have the same
// content in blocks with the same names.
//
// A path omits the parameters of a declaration and the line that closes them, so that
// a function's body still matches when its signature changes. A matched declaration
// has not changed, so all of it is included, which distinguishes overloads.
func (t *lineTree) appendPathHashes(hashes []uint64) []uint64 {
	extendPath := func(path, name uint64) uint64 {
		return bits.RotateLeft64((path+name+1)*0x9E3779B97F4A7C15, 29)
	}
	childPaths := make([]uint64, len(t.lines))
	for i, line := range t.lines {
		path := uint64(0)
		endsSignature := false
		if parent := t.parents[i]; parent >= 0 {
			path = childPaths[parent]
			endsSignature = line.kind == closeParenLine && t.lines[parent].kind == declarationLine
		}
		hashes = append(hashes, path^line.content)
		switch {
		case t.matched[i] && line.kind == declarationLine:
			childPaths[i] = extendPath(path, line.content)
		case endsSignature:
			childPaths[i] = path
		default:
			childPaths[i] = extendPath(path, uint64(line.name))
		}
	}
	return hashes
}

// findChangedSubtrees reports, for each line, whether it or an ancestor is unmatched.
// A blank line counts as a child of the line above it.
func (t *lineTree) findChangedSubtrees() []bool {
	changed := make([]bool, len(t.lines))
	for i, parent := range t.parents {
		if t.lines[i].kind == blankLine {
			parent = int32(i - 1)
		}
		parentChanged := parent >= 0 && changed[parent]
		changed[i] = parentChanged || !t.matched[i]
	}
	return changed
}

// anyNonBlank reports whether predicate is true for a non-blank line in r.
func (t *lineTree) anyNonBlank(r lineRange, predicate func(i int) bool) bool {
	return r.containsFunc(func(i int) bool { return t.lines[i].kind != blankLine && predicate(i) })
}

// countBlank returns the number of blank lines in r.
func (t *lineTree) countBlank(r lineRange) int {
	count := 0
	for _, line := range t.lines[r.lo:r.hi] {
		if line.kind == blankLine {
			count++
		}
	}
	return count
}

// Fingerprints.

// A fingerprint is what alignment needs to know of one line. It depends only on that
// line, contains none of its text, and is the same in every process. The ledger stores
// it on disk, so any field values must be safe to align.
// A blank line has the zero fingerprint.
type fingerprint struct {
	content uint64 // hash of the line without whitespace; equal in lines that match
	indent  uint32 // hash of its leading whitespace; 0 if it has none
	spacing uint32 // hash of the line without leading and trailing whitespace
	name    uint32 // hash of the letters and digits that name it in a path; 0 if it has none
	depth   uint16 // the width of its indentation or, for a heading, its level
	kind    nestingKind
}

// A nestingKind classifies a line for computeParents.
type nestingKind uint16

const (
	blankLine       nestingKind = iota
	plainLine                   // none of the other kinds
	headingLine                 // "[section]", or "##" and deeper; a single "#" is usually a comment
	declarationLine             // a keyword such as "func", a name, and parameters
	openBraceLine               // starts with "{"
	closeBraceLine              // starts with "}"
	closeParenLine              // starts with ")" or "]"
)

// computeFingerprints returns the fingerprints of the given lines of t.
func computeFingerprints(t *text, lines lineRange) []fingerprint {
	var hasher lineHasher
	fingerprints := make([]fingerprint, lines.len())
	for i := range fingerprints {
		fingerprints[i] = fingerprintLine(&hasher, t.line(lines.lo+i))
	}
	return fingerprints
}

func fingerprintLine(hasher *lineHasher, line string) fingerprint {
	indent := leadingWhitespace(line)
	trimmed := strings.TrimSpace(line[len(indent):])
	if trimmed == "" {
		return fingerprint{}
	}
	stripped, _ := hasher.stripWhitespace(trimmed)
	f := fingerprint{
		content: foldHash(stripped),
		indent:  uint32(foldHash(unsafeBytes(indent))),
		spacing: uint32(foldHash(unsafeBytes(trimmed))),
		depth:   uint16(min(measureIndent(indent), math.MaxUint16)),
		kind:    plainLine,
	}
	switch trimmed[0] {
	case '{':
		f.kind = openBraceLine
	case '}':
		f.kind = closeBraceLine
	case ')', ']':
		f.kind = closeParenLine
	case '[', '#':
		if level := parseSectionLevel(trimmed); level > 0 && indent == "" {
			f.kind = headingLine
			f.depth = uint16(min(level, math.MaxUint16))
		}
	default:
		if offset := findParameterList(trimmed); offset >= 0 {
			f.kind = declarationLine
			stripped, _ = hasher.stripWhitespace(trimmed[:offset])
		}
	}
	f.name = hashName(stripped)
	return f
}

// measureIndent returns the width of indent in columns, with a tab stop every 8.
func measureIndent(indent string) int {
	width := 0
	for i := range len(indent) {
		if indent[i] == '\t' {
			width |= 7
		}
		width++
	}
	return width
}

// parseSectionLevel returns 1 if line is "[section]" or "[[section]]", the number of
// "#" if it is "## Title" or deeper, and otherwise 0.
func parseSectionLevel(line string) int {
	if line[0] == '[' && line[len(line)-1] == ']' && !strings.ContainsAny(strings.Trim(line, "[]"), "[]") {
		return 1
	}
	title := strings.TrimLeft(line, "#")
	if level := len(line) - len(title); level > 1 && strings.HasPrefix(title, " ") {
		return level
	}
	return 0
}

// findParameterList returns the offset of the "(" after the declared name in line, or
// -1 if line is not a declaration.
//
// It requires a keyword. Without one, a declaration is indistinguishable from a call
// such as it("works", …), and in C++ and Java other parameters declare another function.
func findParameterList(line string) int {
	for rest := line; ; {
		var keyword string
		switch keyword, rest = cutIdentifier(rest); keyword {
		case "async", "default", "export", "local", "private", "protected", "pub", "public", "static":
			continue
		case "class", "def", "fn", "fun", "func", "function":
			if keyword == "func" && strings.HasPrefix(rest, "(") { // the receiver of a Go method
				_, rest, _ = strings.Cut(rest, ") ")
			}
			name, parameters := cutIdentifier(rest)
			if name != "" && name != "func" && strings.HasPrefix(parameters, "(") {
				return len(line) - len(parameters)
			}
		}
		return -1
	}
}

// cutIdentifier returns the leading identifier of s, which may be empty, and the rest
// of s without leading spaces.
func cutIdentifier(s string) (identifier, rest string) {
	identifier = leadingIdentifier(s)
	return identifier, strings.TrimLeft(s[len(identifier):], " ")
}

// hashName hashes the letters, digits and non-ASCII bytes of line, so that a formatter's
// changes to quotes, commas and brackets do not change the result. It overwrites line.
func hashName(line []byte) uint32 {
	length := 0
	for _, c := range line {
		line[length] = c
		if byteClasses[c]&(classWord|classNonASCII) != 0 {
			length++
		}
	}
	return uint32(foldHash(line[:length]))
}
