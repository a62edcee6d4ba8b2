package hashline

import (
	"context"
	"encoding/binary"
	"maps"
	"math/rand/v2"
	"regexp/syntax"
	"slices"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"
)

// This file has a compiled program, and the lazy DFA that runs it.

// A regexProgram is a compiled expression and its alphabet. The alphabet
// partitions the runes into equivalence classes that the program cannot
// distinguish; each class is one column of the DFA's transition table.
// It is immutable.
type regexProgram struct {
	*syntax.Prog
	hasWordAssertions bool // it uses \b, \B, \w or \W

	rangeStarts     []rune        // sorted; no instruction distinguishes the runes of a range
	rangeClasses    []int32       // for each range, the class of its non-word runes; see lookupClass
	representatives []inputSymbol // one member of each class
	byteClasses     [256]int32    // the class of each byte that needs no decoding
}

// Reserved equivalence classes.
const (
	needsDecodingClass = iota // CR, and the bytes of multibyte runes
	endOfLineClass            // the end of the input, which is one line unless a textPattern is matched
	newlineClass              // LF or CRLF, within the input of a textPattern
)

// An inputSymbol is a rune or a line boundary, as the DFA reads it.
type inputSymbol struct {
	r    rune // -1, which no instruction matches, for a line boundary
	kind symbolKind
}

// A symbolKind is the property of a symbol that assertions (^, $, \b, …) test.
type symbolKind uint8

const (
	boundarySymbol symbolKind = iota
	wordSymbol
	nonWordSymbol
	newlineSymbol
	symbolKindCount
)

// Two look-ahead assertions that extend syntax.EmptyOp; see wordGroupName.
const (
	emptyBeforeWord    = syntax.EmptyNoWordBoundary << 1
	emptyBeforeNonWord = syntax.EmptyNoWordBoundary << 2

	wordAssertions = syntax.EmptyWordBoundary | syntax.EmptyNoWordBoundary | emptyBeforeWord | emptyBeforeNonWord
)

// groupAssertions maps each reserved group name to the assertion at its start.
var groupAssertions = map[string]syntax.EmptyOp{wordGroupName: emptyBeforeWord, nonWordGroupName: emptyBeforeNonWord}

// assertionsBetween returns the assertions that are true between a symbol of
// kind previous and one of kind next.
func assertionsBetween(previous, next symbolKind) syntax.EmptyOp {
	runeOfKind := [...]rune{boundarySymbol: -1, wordSymbol: 'a', nonWordSymbol: ' ', newlineSymbol: '\n'}
	assertions := syntax.EmptyOpContext(runeOfKind[previous], runeOfKind[next])
	if next == wordSymbol {
		return assertions | emptyBeforeWord
	}
	return assertions | emptyBeforeNonWord
}

// newRegexProgram compiles re, which must be simplified.
func newRegexProgram(re *syntax.Regexp) *regexProgram {
	prog, _ := syntax.Compile(re) // the error is always nil
	p := &regexProgram{Prog: prog}
	groupNames := re.CapNames()
	for i := range p.Inst {
		inst := &p.Inst[i]
		isGroupStart := inst.Op == syntax.InstCapture && inst.Arg%2 == 0
		if isGroupStart && groupAssertions[groupNames[inst.Arg/2]] != 0 {
			inst.Op, inst.Arg = syntax.InstEmptyWidth, uint32(groupAssertions[groupNames[inst.Arg/2]])
		}
		if inst.Op == syntax.InstEmptyWidth && syntax.EmptyOp(inst.Arg)&wordAssertions != 0 {
			p.hasWordAssertions = true
		}
	}
	p.buildAlphabet()
	return p
}

// buildAlphabet computes the equivalence classes. Two runes are equivalent if they
// have the same kind and the same signature; see computeSignatureChanges.
func (p *regexProgram) buildAlphabet() {
	changes := computeSignatureChanges(p.Prog)
	p.rangeStarts = slices.Sorted(maps.Keys(changes))
	p.representatives = []inputSymbol{needsDecodingClass: {-1, boundarySymbol}, endOfLineClass: {-1, boundarySymbol}, newlineClass: {'\n', newlineSymbol}}
	classBySignature := map[uint64]int32{}
	var signature uint64
	for _, r := range p.rangeStarts {
		signature ^= changes[r]
		if _, ok := classBySignature[signature]; !ok {
			classBySignature[signature] = int32(len(p.representatives))
			p.representatives = append(p.representatives, inputSymbol{r, nonWordSymbol})
			if p.hasWordAssertions {
				p.representatives = append(p.representatives, inputSymbol{r, wordSymbol})
			}
		}
		p.rangeClasses = append(p.rangeClasses, classBySignature[signature])
	}

	// If no instruction matches a multibyte rune, each of its bytes can be read as
	// a rune that matches nothing. That is 7 times as fast on non-English text.
	needsDecoding := p.hasWordAssertions || slices.Max(p.rangeStarts) > utf8.RuneSelf
	for c := range p.byteClasses {
		if c < utf8.RuneSelf || !needsDecoding {
			p.byteClasses[c] = p.lookupClass(rune(c))
		}
	}
	p.byteClasses['\n'] = endOfLineClass
	p.byteClasses['\r'] = needsDecodingClass
}

// computeSignatureChanges returns, for 0 and for each rune whose signature differs
// from that of the previous rune, the XOR of the two. A signature is a Zobrist hash of
// the instructions of prog that match the rune: the XOR of a random key for each.
func computeSignatureChanges(prog *syntax.Prog) map[rune]uint64 {
	changes := map[rune]uint64{0: 0}
	visited := map[*rune]bool{} // the copies of a repeated class share their ranges
	for _, inst := range prog.Inst {
		key := rand.Uint64()
		addRange := func(low, high rune) {
			changes[low] ^= key
			changes[high+1] ^= key
		}
		switch {
		case len(inst.Rune) == 1:
			for _, r := range caseVariants(inst.Rune[0]) {
				if inst.MatchRune(r) {
					addRange(r, r)
				}
			}
		case len(inst.Rune) > 1 && !visited[&inst.Rune[0]]:
			visited[&inst.Rune[0]] = true
			for bounds := range slices.Chunk(inst.Rune, 2) {
				addRange(bounds[0], bounds[1])
			}
		}
	}
	return changes
}

// caseVariants returns r and the runes that equal it under simple case folding.
func caseVariants(r rune) []rune {
	variants := []rune{r}
	for other := unicode.SimpleFold(r); other != r; other = unicode.SimpleFold(other) {
		variants = append(variants, other)
	}
	return variants
}

// lookupClass returns the equivalence class of r. A program without word assertions
// reads every rune as a non-word rune.
func (p *regexProgram) lookupClass(r rune) int32 {
	i, _ := slices.BinarySearch(p.rangeStarts, r+1)
	if p.hasWordAssertions && isUnicodeWord(r) {
		return p.rangeClasses[i-1] + 1
	}
	return p.rangeClasses[i-1]
}

// decodeClass returns the class and the size of the first rune or line ending of s.
// If s is empty, the class is endOfLineClass.
func (p *regexProgram) decodeClass(s string) (class int32, size int) {
	switch {
	case s == "":
		return endOfLineClass, 0
	case s[0] < utf8.RuneSelf && p.byteClasses[s[0]] > newlineClass:
		return p.byteClasses[s[0]], 1
	case s[0] == '\n':
		return newlineClass, 1
	case strings.HasPrefix(s, "\r\n"):
		return newlineClass, 2
	}
	r, size := utf8.DecodeRuneInString(s)
	return p.lookupClass(r), size
}

// decodeLastClass returns the class of the last rune or line ending of s, as decodeClass does.
func (p *regexProgram) decodeLastClass(s string) int32 {
	_, size := utf8.DecodeLastRuneInString(s)
	class, _ := p.decodeClass(s[len(s)-size:])
	return class
}

// unicodeWordTables is \w as Unicode Technical Standard #18 defines it.
var unicodeWordTables = []*unicode.RangeTable{unicode.L, unicode.M, unicode.Nd, unicode.Nl, unicode.Pc, unicode.Other_Alphabetic, unicode.Join_Control}

// getWordTable returns, for each rune up to U+FFFF, whether it is a word rune. A
// search of non-English text is 1.4 times as fast with it as with unicode.In.
var getWordTable = sync.OnceValue(func() *[1 << 16]bool {
	isWord := new([1 << 16]bool)
	for _, table := range unicodeWordTables {
		for _, runes := range table.R16 {
			for r := int(runes.Lo); r <= int(runes.Hi); r += int(runes.Stride) {
				isWord[r] = true
			}
		}
	}
	return isWord
})

// isUnicodeWord reports whether r matches \w.
func isUnicodeWord(r rune) bool {
	switch {
	case r < utf8.RuneSelf:
		return syntax.IsWordChar(r)
	case r > 0xFFFF:
		return unicode.In(r, unicodeWordTables...)
	}
	return getWordTable()[r]
}

// The DFA.

// A lazyDFA runs a program with one table lookup for each byte. On a pattern with
// no literal it is 12 times as fast as package regexp.
//
// It builds its states on demand by subset construction, and flushes them when they
// exceed maxBytes. A byte adds at most one state, so time is linear in the input.
//
// A state ID is the offset of the state's row in transitions. The end of a line
// leads to dfaStartState, so the inner loops cross non-matching lines without a
// branch.
type lazyDFA struct {
	// immutable
	program  *regexProgram
	maxBytes int

	// state cache
	transitions []int32            // a row for each state, a column for each class
	states      []dfaState         // for each row
	stateIDs    map[dfaState]int32 // the inverse of states
	cacheBytes  int                // the size of these three

	// scanning state
	lanes [4]dfaLane
	work  int // bytes and instructions processed since the context was polled

	// reused by advanceThreads
	stack, threads []uint32
	visited        []uint64 // for each instruction, the last generation that reached it
	generation     uint64   // incremented by each call, which clears visited in O(1)
}

// A dfaState is a state of Thompson's NFA simulation, which has a thread for each
// instruction that a partial match has reached. The zero value is dfaStartState.
type dfaState struct {
	mode     matchMode
	previous symbolKind
	threads  string // 32-bit program counters, highest priority first, as in package regexp
}

// A matchMode selects the match that a DFA searches for.
type matchMode uint8

const (
	earliestMatch      matchMode = iota // the match that ends first
	leftmostFirstMatch                  // the match that package regexp finds
	extendedMatch                       // the same, after a match: no new thread starts
)

// A dfaLane is a range of whole lines, and the DFA's position in it.
type dfaLane struct {
	start, end int // immutable

	// scanning state
	offset  int
	state   int32
	matches []lineSpan
}

func (l *dfaLane) remaining() int { return l.end - l.offset }

const (
	maxDFABytes       = 8 << 20
	minMultiLaneBytes = 1024 // a smaller input uses one lane

	// workPerContextPoll is the number of bytes and instructions that a DFA processes
	// between polls of its context. They take at most a millisecond.
	workPerContextPoll = 64 << 10
)

// A transition is a state ID, or else is negative, which exits the inner loops.
const (
	dfaStartState     = 0
	unknownTransition = -1       // it is not computed yet
	matchFlag         = -1 << 31 // set in a state ID if a match ends before the symbol
)

func newLazyDFA(program *regexProgram, maxBytes int) *lazyDFA {
	d := &lazyDFA{program: program, maxBytes: maxBytes, stateIDs: map[dfaState]int32{}, visited: make([]uint64, len(program.Inst))}
	d.internInitialStates()
	return d
}

// internInitialStates adds the states that have no threads to an empty cache:
// dfaStartState, and one in leftmostFirstMatch mode for each symbolKind.
func (d *lazyDFA) internInitialStates() {
	d.internState(dfaState{})
	for kind := range symbolKindCount {
		d.internState(dfaState{mode: leftmostFirstMatch, previous: kind})
	}
}

// pollContext adds work to the counter, and returns ctx.Err() each time the
// counter reaches workPerContextPoll.
func (d *lazyDFA) pollContext(ctx context.Context, work int) error {
	d.work += work
	if d.work < workPerContextPoll {
		return nil
	}
	d.work = 0
	return ctx.Err()
}

// internState returns the ID of state, and adds state to the cache if it is new.
func (d *lazyDFA) internState(state dfaState) int32 {
	id, ok := d.stateIDs[state]
	if !ok {
		id = int32(len(d.transitions))
		d.stateIDs[state] = id
		d.states = append(d.states, state)
		for range d.program.representatives {
			d.transitions = append(d.transitions, unknownTransition)
		}
		d.cacheBytes += 4*len(d.program.representatives) + len(state.threads) + 64 // row, threads and overhead
	}
	return id
}

// flushCache discards all states except the initial ones and the current state of each
// lane, which gets a new ID.
func (d *lazyDFA) flushCache() {
	oldStates := d.states
	d.transitions, d.states, d.cacheBytes = d.transitions[:0], nil, 0
	clear(d.stateIDs)
	d.internInitialStates()
	for i, lane := range d.lanes {
		d.lanes[i].state = d.internState(oldStates[int(lane.state)/len(d.program.representatives)])
	}
}

// nextState returns the successor of the state id on a symbol of class, and reports
// whether a match ends before that symbol. It may flush the cache.
func (d *lazyDFA) nextState(id, class int32) (next int32, matched bool) {
	next = d.transitions[id+class]
	if next == unknownTransition {
		symbols := d.program.representatives
		state := d.states[int(id)/len(symbols)]
		if d.cacheBytes > d.maxBytes {
			d.flushCache()
			id = d.internState(state)
		}
		next = d.computeTransition(state, symbols[class])
		d.transitions[id+class] = next
	}
	return next &^ matchFlag, next < 0
}

// computeTransition returns the transition from state on symbol. It leads to
// dfaStartState if the search of the line is complete.
func (d *lazyDFA) computeTransition(state dfaState, symbol inputSymbol) (transition int32) {
	threads, matched := d.advanceThreads(state, symbol)
	mode := state.mode
	switch {
	case matched && mode == earliestMatch:
		return dfaStartState | matchFlag
	case matched:
		mode, transition = extendedMatch, matchFlag
	case mode == earliestMatch:
		slices.Sort(threads) // any match is sufficient, so priorities need not distinguish states
	}
	cannotExtend := mode == extendedMatch && len(threads) == 0
	if cannotExtend || symbol.kind == boundarySymbol {
		return transition | dfaStartState
	}
	encoded, _ := binary.Append(nil, binary.LittleEndian, slices.Compact(threads)) // the error is always nil
	return transition | d.internState(dfaState{mode, symbol.kind, unsafeString(encoded)})
}

// advanceThreads is one step of the NFA, in O(program size) time: it computes the
// epsilon closure of state by depth-first search, and returns the successors of the
// threads that match symbol. They are valid until the next call.
//
// It reports whether a match ends before symbol. In that case only the threads with
// a higher priority than that match remain.
func (d *lazyDFA) advanceThreads(state dfaState, symbol inputSymbol) (threads []uint32, matched bool) {
	d.generation++
	stack, threads := d.stack[:0], d.threads[:0]
	if state.mode != extendedMatch {
		stack = append(stack, uint32(d.program.Start))
	}
	for i := len(state.threads) - 4; i >= 0; i -= 4 {
		stack = append(stack, binary.LittleEndian.Uint32(unsafeBytes(state.threads[i:])))
	}
	assertions := assertionsBetween(state.previous, symbol.kind)
	for len(stack) > 0 && !matched {
		pc := stack[len(stack)-1]
		stack = stack[:len(stack)-1]
		d.work++
		if d.visited[pc] == d.generation {
			continue
		}
		d.visited[pc] = d.generation
		switch inst := &d.program.Inst[pc]; inst.Op {
		case syntax.InstMatch:
			matched = true
		case syntax.InstAlt, syntax.InstAltMatch:
			stack = append(stack, inst.Arg, inst.Out)
		case syntax.InstCapture, syntax.InstNop:
			stack = append(stack, inst.Out)
		case syntax.InstEmptyWidth:
			if syntax.EmptyOp(inst.Arg)&^assertions == 0 {
				stack = append(stack, inst.Out)
			}
		default: // a rune instruction, or InstFail, which has no runes
			if inst.MatchRune(symbol.r) {
				threads = append(threads, inst.Out)
			}
		}
	}
	d.stack, d.threads = stack, threads
	return threads, matched
}

// A dfaCheckpoint is a state that a DFA had at an offset of its input.
type dfaCheckpoint struct {
	offset int
	state  dfaState
}

// checkpointStride is the distance in bytes between the offsets of checkpoints.
const checkpointStride = 128

// findMatch returns the end of the match that mode selects among those that start at or
// after offset in s, or -1 if there is none or ctx is done. In leftmostFirstMatch mode,
// the match starts at or after minStart, and usually there.
//
// visited is nil, or has the checkpoints that were passed while extending earlier matches,
// all of which ended by offset. No match follows such a checkpoint, so the search stops
// at one. It adds its own.
func (d *lazyDFA) findMatch(ctx context.Context, s string, offset int, mode matchMode, visited map[dfaCheckpoint]bool) (minStart, end int, err error) {
	symbols := d.program.representatives
	state := d.internState(dfaState{mode: mode, previous: symbols[d.program.decodeLastClass(s[:offset])].kind})
	lastInitialState := int32(symbolKindCount) * int32(len(symbols))
	for end = -1; ; {
		// Before the first match, follow the cached transitions on ASCII in a tight loop.
		// It makes a multi-line search twice as fast.
		start, transitions, classes := offset, d.transitions, &d.program.byteClasses
		for block := s[:min(offset+workPerContextPoll, len(s))]; end < 0; offset++ {
			if state <= lastInitialState {
				minStart = offset
			}
			if offset == len(block) || transitions[state+classes[block[offset]]] <= dfaStartState {
				break
			}
			state = transitions[state+classes[block[offset]]]
		}
		if err := d.pollContext(ctx, offset-start+1); err != nil {
			return 0, -1, err
		}
		class, size := d.program.decodeClass(s[offset:])
		next, matched := d.nextState(state, class)
		state, offset = next, offset+size
		if matched {
			end = offset - size
		} else if end >= 0 && visited != nil && offset%checkpointStride < size {
			checkpoint := dfaCheckpoint{offset, d.states[int(state)/len(symbols)]}
			if visited[checkpoint] {
				return minStart, end, nil
			}
			visited[checkpoint] = true
		}
		if state == dfaStartState {
			return minStart, end, nil
		}
	}
}

// forEachMatch calls yield with the results of findMatch for each match that regexp's
// FindAll finds in s, until yield returns false.
//
// To find the end of one match can take a scan of the rest of s, as for a.*b|a, which
// makes FindAll quadratic. Checkpoints memoize those scans, as in Reps's linear-time
// tokenizer. A pattern that has too many states for that to help gets errTooManyRescans.
func (d *lazyDFA) forEachMatch(ctx context.Context, s string, yield func(minStart, end int) bool) error {
	var visited map[dfaCheckpoint]bool
	if len(s) > checkpointStride {
		visited = map[dfaCheckpoint]bool{}
	}
	for offset, previousEnd := 0, -1; offset <= len(s); {
		minStart, end, err := d.findMatch(ctx, s, offset, leftmostFirstMatch, visited)
		isRepeat := end == previousEnd // an empty match directly after the previous one
		if end < 0 || !isRepeat && !yield(minStart, end) {
			return err
		}
		if len(visited) > (4*len(s)+16<<20)/checkpointStride {
			return errTooManyRescans
		}
		_, size := d.program.decodeClass(s[offset:])
		offset, previousEnd = max(end, offset+size, offset+1), end // advance even after an empty match
	}
	return nil
}

// appendMatchingLines appends the matching lines of t.body[from:to] to lines. Both
// offsets must be line boundaries.
func (d *lazyDFA) appendMatchingLines(ctx context.Context, lines []lineSpan, t *text, from, to int) ([]lineSpan, error) {
	lanes := d.lanes[:1]
	if to-from > minMultiLaneBytes {
		lanes = d.lanes[:]
	}
	for i := range lanes {
		end := to
		if i < len(lanes)-1 && from < to {
			end = t.nextLineStart(from + (to-from)/(len(lanes)-i))
		}
		lanes[i] = dfaLane{start: from, end: end, offset: from, matches: lanes[i].matches[:0]}
		from = end
	}
	var err error
	if len(lanes) > 1 {
		err = d.runAllLanes(ctx, t)
	}
	for i := 0; i < len(lanes) && err == nil; i++ {
		err = d.runLane(ctx, t, &lanes[i])
		lines = append(lines, lanes[i].matches...)
	}
	return lines, err
}

// runAllLanes advances the four lanes in lockstep until one reaches its end. Each
// table lookup depends on the previous one in its lane, so interleaving the lanes
// hides the load latency: it is 1.4 times as fast as one lane.
func (d *lazyDFA) runAllLanes(ctx context.Context, t *text) error {
	lanes, classes := &d.lanes, &d.program.byteClasses
	for {
		limit := min(lanes[0].remaining(), lanes[1].remaining(), lanes[2].remaining(), lanes[3].remaining(), workPerContextPoll)
		if limit == 0 {
			return nil
		}
		consumed := advanceLaneStates(d.transitions, classes, lanes, t.body, limit)
		for i := range lanes {
			lane := &lanes[i]
			lane.offset += consumed
			if lane.offset < lane.end && d.transitions[lane.state+classes[t.body[lane.offset]]] < 0 {
				d.stepSlowPath(t, lane)
			}
		}
		if err := d.pollContext(ctx, consumed+len(lanes)); err != nil {
			return err
		}
	}
}

// advanceLaneStates is the inner loop of runAllLanes. It updates the state of each
// lane for up to limit bytes of body, stopping before any negative
// transition. It returns the number of bytes consumed, and does not update the offsets.
// The indexes are unsigned, because a sign extension would delay each lookup.
func advanceLaneStates(transitions []int32, classes *[256]int32, lanes *[4]dfaLane, body string, limit int) int {
	input0, input1 := body[lanes[0].offset:][:limit], body[lanes[1].offset:][:limit]
	input2, input3 := body[lanes[2].offset:][:limit], body[lanes[3].offset:][:limit]
	state0, state1, state2, state3 := lanes[0].state, lanes[1].state, lanes[2].state, lanes[3].state
	i := 0
	for ; i < limit; i++ {
		next0 := transitions[uint32(state0+classes[input0[i]])]
		next1 := transitions[uint32(state1+classes[input1[i]])]
		next2 := transitions[uint32(state2+classes[input2[i]])]
		next3 := transitions[uint32(state3+classes[input3[i]])]
		if next0|next1|next2|next3 < 0 {
			break
		}
		state0, state1, state2, state3 = next0, next1, next2, next3
	}
	lanes[0].state, lanes[1].state, lanes[2].state, lanes[3].state = state0, state1, state2, state3
	return i
}

// runLane advances lane to its end, which also ends a line that has no line ending.
func (d *lazyDFA) runLane(ctx context.Context, t *text, lane *dfaLane) error {
	for lane.offset < lane.end || lane.state != dfaStartState {
		body := t.body[:min(lane.end, lane.offset+workPerContextPoll)]
		transitions, classes := d.transitions, &d.program.byteClasses
		state, offset := lane.state, lane.offset
		for ; offset < len(body); offset++ {
			next := transitions[uint32(state+classes[body[offset]])]
			if next < 0 {
				break
			}
			state = next
		}
		if err := d.pollContext(ctx, offset-lane.offset+1); err != nil {
			return err
		}
		lane.state, lane.offset = state, offset
		if offset < lane.end || state != dfaStartState {
			d.stepSlowPath(t, lane)
		}
	}
	return nil
}

// stepSlowPath advances lane by one symbol, or after a match to the next line. It
// handles the cases that the inner loops do not: a multibyte rune, a CR, an unknown
// transition, a match and the end of lane.
func (d *lazyDFA) stepSlowPath(t *text, lane *dfaLane) {
	rest := t.body[lane.offset:lane.end]
	class, size := int32(endOfLineClass), 1
	switch {
	case strings.HasPrefix(rest, "\r\n"):
		size = 2
	case rest == "" || rest[0] != t.separator:
		class, size = d.program.decodeClass(rest)
	}
	next, matched := d.nextState(lane.state, class)
	if matched {
		start, end := lineBounds(t, lane.start, lane.offset)
		lane.matches = append(lane.matches, lineSpan{int32(start), int32(end)})
		size = end - lane.offset
	}
	lane.state, lane.offset = next, lane.offset+size
}
