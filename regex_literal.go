package hashline

import (
	"cmp"
	"context"
	"encoding/binary"
	"math/bits"
	"regexp/syntax"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// This file extracts the literals that every match of an expression must contain,
// and searches for them. The search has two stages: a kernel skips to a candidate
// offset by testing a few bytes, and the prefilter verifies the literal there.

// A regexLiteral is a string in which some ASCII letters match both cases.
type regexLiteral struct {
	text     string // with those letters in lower case
	caseMask string // for each byte of text: asciiCaseBit for such a letter, otherwise 0
}

// matchesAt reports whether l occurs in s at offset, which may be out of range.
func (l *regexLiteral) matchesAt(s string, offset int) bool {
	if offset < 0 || len(s)-offset < len(l.text) {
		return false
	}
	s = s[offset : offset+len(l.text)]
	caseMask := l.caseMask[:len(l.text)] // eliminates the bounds checks in the loop
	for i := range len(l.text) {
		if s[i]|caseMask[i] != l.text[i] {
			return false
		}
	}
	return true
}

// Literal extraction.

// A literalSet describes the matches of an expression: each one contains a member
// of the set. A set with nil members gives no information.
type literalSet struct {
	members  []regexLiteral
	complete bool // each match equals a member
	exact    bool // in addition, each occurrence of a member is a match
}

const (
	maxLiteralCount      = 64
	maxLiteralSize       = 64 // bounds the time to verify a candidate
	maxExpandedClassSize = 10 // runes in a character class that is expanded to literals
)

// newExactLiteralSet returns the set for an expression that matches only literal.
func newExactLiteralSet(literal regexLiteral) literalSet {
	return literalSet{members: []regexLiteral{literal}, complete: true, exact: true}
}

// findRequiredLiterals returns the most selective set that it finds for re, which must
// be simplified. A case-folded k or s covers only its ASCII forms; see
// literalPrefilter.canSearch.
func findRequiredLiterals(re *syntax.Regexp) literalSet {
	findSubexpressionLiterals := func(i int) literalSet { return findRequiredLiterals(re.Sub[i]) }
	switch re.Op {
	case syntax.OpEmptyMatch:
		return newExactLiteralSet(regexLiteral{})
	case syntax.OpBeginLine, syntax.OpEndLine, syntax.OpBeginText, syntax.OpEndText,
		syntax.OpWordBoundary, syntax.OpNoWordBoundary:
		return literalSet{members: []regexLiteral{{}}, complete: true}
	case syntax.OpLiteral:
		ignoreCase := re.Flags&syntax.FoldCase != 0
		return concatLiteralSets(len(re.Rune), func(i int) literalSet { return runeLiterals(re.Rune[i], ignoreCase) })
	case syntax.OpCharClass:
		var runes []rune
		for i := 0; i < len(re.Rune); i += 2 {
			for r := re.Rune[i]; r <= re.Rune[i+1] && len(runes) <= maxExpandedClassSize; r++ {
				runes = append(runes, r)
			}
		}
		if 0 < len(runes) && len(runes) <= maxExpandedClassSize {
			return unionLiteralSets(len(runes), func(i int) literalSet { return runeLiterals(runes[i], false) })
		}
	case syntax.OpCapture:
		set := findSubexpressionLiterals(0)
		set.exact = set.exact && groupAssertions[re.Name] == 0
		return set
	case syntax.OpPlus:
		return literalSet{members: findSubexpressionLiterals(0).members}
	case syntax.OpQuest:
		if set := findSubexpressionLiterals(0); set.complete {
			set.members = append(set.members, regexLiteral{})
			return set
		}
	case syntax.OpConcat:
		return concatLiteralSets(len(re.Sub), findSubexpressionLiterals)
	case syntax.OpAlternate:
		return unionLiteralSets(len(re.Sub), findSubexpressionLiterals)
	}
	return literalSet{}
}

// runeLiterals returns the set for an expression that matches r, or any case
// variant of r if ignoreCase is set.
func runeLiterals(r rune, ignoreCase bool) literalSet {
	switch {
	case r == '\n' || r == '\r' || r == utf8.RuneError || !utf8.ValidRune(r):
		// These bytes may be a line ending, and U+FFFD also matches invalid UTF-8.
		return literalSet{}
	case ignoreCase && unicode.SimpleFold(r) != r:
		variants := caseVariants(r)
		if upper := slices.Min(variants); upper < utf8.RuneSelf {
			return newExactLiteralSet(regexLiteral{string(upper | asciiCaseBit), string(rune(asciiCaseBit))})
		}
		return unionLiteralSets(len(variants), func(i int) literalSet { return runeLiterals(variants[i], false) })
	}
	return newExactLiteralSet(regexLiteral{string(r), strings.Repeat("\x00", utf8.RuneLen(r))})
}

// unionLiteralSets returns the set for an alternation of count > 0 expressions.
// getSet returns the set of each.
func unionLiteralSets(count int, getSet func(i int) literalSet) literalSet {
	union := literalSet{complete: true, exact: true}
	for i := range count {
		set := getSet(i)
		if set.members == nil || len(union.members)+len(set.members) > maxLiteralCount {
			return literalSet{}
		}
		for _, member := range set.members {
			union.members = appendUnique(union.members, member)
		}
		union.complete = union.complete && set.complete
		union.exact = union.exact && set.exact
	}
	return union
}

// concatLiteralSets returns the set for a concatenation of count expressions.
// getSet returns the set of each. It takes the cross product of each run of
// complete sets, within the size limits, and selects the most selective result.
func concatLiteralSets(count int, getSet func(i int) literalSet) literalSet {
	var best []regexLiteral
	updateBest := func(members []regexLiteral) {
		if members != nil && (best == nil || estimateCandidateRate(members) < estimateCandidateRate(best)) {
			best = members
		}
	}
	product := newExactLiteralSet(regexLiteral{})
	isSingleRun := true
	for i := range count {
		set := getSet(i)
		exceedsCount := len(product.members)*len(set.members) > maxLiteralCount
		exceedsSize := product.maxMemberSize()+set.maxMemberSize() > maxLiteralSize
		if !set.complete || exceedsCount || exceedsSize {
			updateBest(product.members)
			updateBest(set.members)
			product = newExactLiteralSet(regexLiteral{})
			isSingleRun = false
		}
		if !set.complete {
			continue
		}
		if len(set.members) > 1 {
			updateBest(product.members) // fewer, shorter literals can be faster: 1.3 times for Error[0-9]
		}
		product = product.crossProduct(set)
	}
	fitsBuckets := best == nil || len(product.members) <= teddyBucketCount
	if isSingleRun && fitsBuckets {
		return product
	}
	updateBest(product.members)
	return literalSet{members: best}
}

// crossProduct returns each member of s followed by each member of suffixes.
// Both sets must be complete.
func (s literalSet) crossProduct(suffixes literalSet) literalSet {
	product := literalSet{complete: true, exact: s.exact && suffixes.exact}
	for _, prefix := range s.members {
		for _, suffix := range suffixes.members {
			product.members = append(product.members, regexLiteral{prefix.text + suffix.text, prefix.caseMask + suffix.caseMask})
		}
	}
	return product
}

func (s literalSet) maxMemberSize() (size int) {
	for _, literal := range s.members {
		size = max(size, len(literal.text))
	}
	return size
}

// The cost model.

// estimateCandidateRate estimates the cost of searching source code for literals,
// as the fraction of offsets at which a kernel stops. Short literals are weighted
// more, since their candidates are more often real, and the DFA then tests the line.
func estimateCandidateRate(literals []regexLiteral) (rate float64) {
	for _, l := range literals {
		rate += l.estimateFrequency(l.findRarestWindow(), teddyWindowSize) * (1 + 4/float64(1+len(l.text)))
	}
	if len(literals) > 1 {
		rate += 1e-5 * float64(len(literals)) // for the slower kernel, and its fuller buckets
	}
	return rate
}

// estimateFrequency estimates the probability that up to size bytes of l, from
// start, occur at an offset in source code.
func (l regexLiteral) estimateFrequency(start, size int) float64 {
	frequency := 1.0
	for i := start; i < min(start+size, len(l.text)); i++ {
		byteFrequency := estimateByteFrequency(l.text[i])
		if l.caseMask[i] != 0 {
			byteFrequency += estimateByteFrequency(l.text[i] &^ asciiCaseBit)
		}
		frequency *= byteFrequency
	}
	return frequency
}

// findRarestWindow returns the offset of the least frequent teddyWindowSize bytes of l.
func (l regexLiteral) findRarestWindow() (best int) {
	for i := 1; i+teddyWindowSize <= len(l.text); i++ {
		if l.estimateFrequency(i, teddyWindowSize) < l.estimateFrequency(best, teddyWindowSize) {
			best = i
		}
	}
	return best
}

// bytesByFrequency ranks the bytes of source code approximately, most frequent first.
const bytesByFrequency = " etr\tnaiso0lc,dupf()m./xg1h=b\"v_2y{}:SATER4I6CwkOP3N8DLMF-5[]*79BUV'G<>zH&W!;+#XY\\jqK|%`$ZQJ?@^~"

// estimateByteFrequency estimates the fraction of bytes in source code that equal c.
func estimateByteFrequency(c byte) float64 {
	if rank := strings.IndexByte(bytesByFrequency, c); rank >= 0 {
		return 8 / float64((rank+10)*(rank+10))
	}
	if c >= 0xC0 {
		return 0.003 // a script uses few UTF-8 lead bytes, so each is frequent in it
	}
	return 0.0007
}

// The prefilter.

// A literalPrefilter searches for the members of a literalSet. It is immutable.
type literalPrefilter struct {
	exact            bool           // a line that contains a literal is a match
	literals         []regexLiteral // sorted, so that similar literals share a bucket
	nonASCIIVariants []string       // case variants that the kernels miss; see canSearch

	pair *pairKernel // for one literal

	teddy         *teddyKernel // for several
	bucketSize    int          // literals[i] is in bucket i/bucketSize
	windowOffsets []int        // for each literal, the offset of the bytes that teddy tests
}

// nonASCIICaseVariants has the Kelvin sign and the long s, which fold to ASCII letters.
var nonASCIICaseVariants = map[byte]string{'k': "\u212A", 's': "\u017F"}

// maxCandidateRate is the candidate rate above which the DFA alone is faster.
const maxCandidateRate = 0.02

// newLiteralPrefilter returns a prefilter for set, or nil if set is not selective.
func newLiteralPrefilter(set literalSet) *literalPrefilter {
	if set.members == nil || slices.Contains(set.members, regexLiteral{}) {
		return nil
	}
	isPlainText := set.exact && len(set.members) == 1
	if !isPlainText && estimateCandidateRate(set.members) > maxCandidateRate {
		return nil
	}
	p := &literalPrefilter{exact: set.exact, literals: slices.Clone(set.members)}
	slices.SortFunc(p.literals, func(a, b regexLiteral) int { return strings.Compare(a.text, b.text) })
	for _, literal := range p.literals {
		for i, c := range []byte(literal.text) {
			variant := nonASCIICaseVariants[c]
			if variant != "" && literal.caseMask[i] != 0 {
				p.nonASCIIVariants = appendUnique(p.nonASCIIVariants, variant)
			}
		}
	}
	if len(p.literals) == 1 {
		p.pair = newPairKernel(p.literals[0])
		return p
	}
	p.teddy = new(teddyKernel)
	p.bucketSize = (len(p.literals) + teddyBucketCount - 1) / teddyBucketCount
	for i, literal := range p.literals {
		offset := literal.findRarestWindow()
		p.windowOffsets = append(p.windowOffsets, offset)
		p.teddy.addWindow(i/p.bucketSize, literal.text[offset:], literal.caseMask[offset:])
	}
	return p
}

// prefilterStride is the number of bytes that a prefilter searches between polls
// of its context. It exceeds chunkSize, so that a typical chunk is one block.
const prefilterStride = chunkSize + chunkSize/4

// canSearch reports whether p is non-nil and has no false negatives in s. A
// case-folded k or s also matches the Kelvin sign or the long s, which the kernels
// do not find.
func (p *literalPrefilter) canSearch(s string) bool {
	return p != nil && !slices.ContainsFunc(p.nonASCIIVariants, func(variant string) bool { return strings.Contains(s, variant) })
}

// index returns an offset inside a literal in the first line of s that contains
// one, or -1 if there is none or ctx is done. If p has only one literal, the offset
// is the start of its first occurrence.
func (p *literalPrefilter) index(ctx context.Context, s string) (int, error) {
	for offset := 0; offset < len(s); offset += prefilterStride {
		if offset > 0 && ctx.Err() != nil {
			return -1, ctx.Err()
		}
		// Consecutive blocks overlap, so that every literal is entirely inside one.
		if i := p.indexInBlock(s[offset:min(offset+prefilterStride+maxLiteralSize, len(s))]); i >= 0 {
			return offset + i, nil
		}
	}
	return -1, nil
}

// indexInBlock returns the first candidate offset in block at which a literal is
// verified, or -1.
func (p *literalPrefilter) indexInBlock(block string) int {
	for offset := 0; offset < len(block); offset++ {
		if p.pair != nil {
			offset += p.pair.findCandidate(block[offset:])
			if p.literals[0].matchesAt(block, offset) {
				return offset
			}
			continue
		}
		offset += p.teddy.findCandidate(block[offset:])
		for buckets := p.teddy.matchBuckets(block[offset:]); buckets != 0; buckets &= buckets - 1 {
			first := bits.TrailingZeros8(buckets) * p.bucketSize
			for i := first; i < min(first+p.bucketSize, len(p.literals)); i++ {
				if p.literals[i].matchesAt(block, offset-p.windowOffsets[i]) {
					return offset
				}
			}
		}
	}
	return -1
}

// countInBlock returns the number of non-overlapping occurrences in block of p's
// literal. p must have only one.
func (p *literalPrefilter) countInBlock(block string) (count int) {
	for i := p.indexInBlock(block); i >= 0; i = p.indexInBlock(block) {
		block = block[i+len(p.literals[0].text):]
		count++
	}
	return count
}

// The kernels. A kernel's findCandidate method returns the first offset in s at
// which its bytes match, or len(s). It is defined for each platform, and calls
// findCandidateGeneric for the input that it does not handle in assembly.

// A pairKernel tests two bytes of one literal. It is 1.3 to 2.7 times as fast as a
// teddyKernel for that literal. regex_amd64.s reads its fields.
type pairKernel struct {
	offsets     [2]int // of the bytes, from the start of the literal
	expected    [2]byte
	caseMasks   [2]byte // ORed into an input byte before the comparison
	firstIsRare bool    // the first byte is infrequent and case-sensitive
}

// newPairKernel returns a kernel for the two least frequent bytes of l.
func newPairKernel(l regexLiteral) *pairKernel {
	offsets := make([]int, len(l.text))
	for i := range offsets {
		offsets[i] = i
	}
	slices.SortStableFunc(offsets, func(i, j int) int { return cmp.Compare(l.estimateFrequency(i, 1), l.estimateFrequency(j, 1)) })
	first, second := offsets[0], offsets[min(1, len(offsets)-1)]
	return &pairKernel{
		offsets:     [2]int{first, second},
		expected:    [2]byte{l.text[first], l.text[second]},
		caseMasks:   [2]byte{l.caseMask[first], l.caseMask[second]},
		firstIsRare: l.caseMask[first] == 0 && l.estimateFrequency(first, 1) < 0.004,
	}
}

func (k *pairKernel) findCandidateGeneric(s string) int {
	limit := len(s) - max(k.offsets[0], k.offsets[1])
	if limit <= 0 {
		return len(s)
	}
	first, second := s[k.offsets[0]:][:limit], s[k.offsets[1]:][:limit]
	i := 0

	// Use the vectorized IndexByte while the first byte is rare in s. It is 2.6
	// times as fast as the next loop.
	for misses := 0; k.firstIsRare && misses < 4+i/64; misses++ {
		distance := strings.IndexByte(first[i:], k.expected[0])
		if distance < 0 {
			return len(s)
		}
		i += distance
		if second[i]|k.caseMasks[1] == k.expected[1] {
			return i
		}
		i++
	}

	// Test eight offsets in one word (SWAR): mismatch has a zero byte where both bytes
	// match. This is 2.6 to 3.8 times as fast as the last loop.
	const lowBits, highBits = 0x0101010101010101, 0x8080808080808080
	expected0, expected1 := lowBits*uint64(k.expected[0]), lowBits*uint64(k.expected[1])
	caseMask0, caseMask1 := lowBits*uint64(k.caseMasks[0]), lowBits*uint64(k.caseMasks[1])
	for bytes0, bytes1 := unsafeBytes(first), unsafeBytes(second); i+8 <= limit; i += 8 {
		word0, word1 := binary.LittleEndian.Uint64(bytes0[i:i+8]), binary.LittleEndian.Uint64(bytes1[i:i+8])
		mismatch := ((word0 | caseMask0) ^ expected0) | ((word1 | caseMask1) ^ expected1)
		if zeroBytes := (mismatch - lowBits) &^ mismatch & highBits; zeroBytes != 0 {
			return i + bits.TrailingZeros64(zeroBytes)/8
		}
	}

	for ; i < limit; i++ {
		if first[i]|k.caseMasks[0] == k.expected[0] && second[i]|k.caseMasks[1] == k.expected[1] {
			return i
		}
	}
	return len(s)
}

const (
	teddyWindowSize  = 3 // bytes of each literal that the kernel tests
	teddyBucketCount = 8 // one for each bit of a mask
)

// A teddyKernel tests a window of each of several literals at once, with the Teddy
// algorithm. Each literal is in a bucket. For each position in the window, two
// tables map the nibbles of an input byte to the bit mask of the buckets that allow
// them. An offset is a candidate if the AND of all its masks is not zero. Bytes past
// the end of the input are read as zero. regex_amd64.s reads its fields.
type teddyKernel struct {
	lowNibbleMasks  [teddyWindowSize][16]byte
	highNibbleMasks [teddyWindowSize][16]byte
	byteMasks       [teddyWindowSize][256]byte // the AND of the two, for the generic code
}

// addWindow adds the first teddyWindowSize bytes of text, with their caseMask, to
// bucket. If text is shorter, the remaining positions allow any byte.
func (k *teddyKernel) addWindow(bucket int, text, caseMask string) {
	for i := range teddyWindowSize {
		for c := range 256 {
			if i >= len(text) || byte(c)|caseMask[i] == text[i] {
				k.lowNibbleMasks[i][c&15] |= 1 << bucket
				k.highNibbleMasks[i][c>>4] |= 1 << bucket
			}
		}
		for c := range 256 {
			k.byteMasks[i][c] = k.lowNibbleMasks[i][c&15] & k.highNibbleMasks[i][c>>4]
		}
	}
}

// matchBuckets returns the bit mask of the buckets that allow the start of s.
func (k *teddyKernel) matchBuckets(s string) byte {
	if len(s) < teddyWindowSize {
		s = (s + "\x00\x00\x00")[:teddyWindowSize]
	}
	return k.byteMasks[0][s[0]] & k.byteMasks[1][s[1]] & k.byteMasks[2][s[2]]
}

func (k *teddyKernel) findCandidateGeneric(s string) int {
	first, second, third := &k.byteMasks[0], &k.byteMasks[1], &k.byteMasks[2]
	i := 0
	for ; i+6 <= len(s); i += 4 { // unrolled four times, which is 1.6 times as fast
		b := s[i : i+6]
		if first[b[0]]&second[b[1]]&third[b[2]]|first[b[1]]&second[b[2]]&third[b[3]]|
			first[b[2]]&second[b[3]]&third[b[4]]|first[b[3]]&second[b[4]]&third[b[5]] != 0 {
			break
		}
	}
	for i < len(s) && k.matchBuckets(s[i:]) == 0 {
		i++
	}
	return i
}
