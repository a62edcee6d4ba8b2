package hashline

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"unicode/utf8"
)

// This file searches one file. A fileScanner reads it in segments, finds the
// matching lines, and collects them as rows.

// fileMatches is the result of scanning one file.
type fileMatches struct {
	GrepFile        // the rows have no hashes until recordMatches sets them
	path     string // resolved; set by the caller of the scan, if there is a match

	limit        resultLimit  // that the file was scanned with
	outputSize   outputBudget // of the rows and their notes
	skippedCount int          // matching lines skipped for limit.skipCount
	matchCount   int          // matching lines collected; 1 for a matching file if no rows are collected
	truncated    bool         // the limit excluded a row
	invalidUTF8  bool         // checked only if the query requires UTF-8

	// The version that was scanned, for the ledger.
	fileSize     int
	digest       uint64
	minLineCount int   // the number of the last row
	text         *text // may be nil; see copyText
}

func (m *fileMatches) hasMatch() bool { return m.matchCount+m.skippedCount > 0 || m.truncated }

// noMatches is the shared result for most files that do not match. It is immutable.
var noMatches = &fileMatches{}

// An openFunc opens a file for reading from its start. A scan may call it several times.
type openFunc func() (fileReader, error)

// A fileScanner scans one file at a time. It reuses its matcher and buffers, so
// each goroutine needs its own. Its add methods report whether their output fit
// in the budget.
type fileScanner struct {
	// Used for every file.
	query        *grepQuery
	matcher      lineMatcher
	firstSegment segment

	// Output.
	result fileMatches
	buffer rowBatch // the rows that have not yet been moved to result

	// The cursor: the first line that has been neither added nor skipped.
	offset         int // in the current segment
	lineIndex      int
	pendingContext int // context lines still to add
	displayableEnd int // the text from the cursor to this offset satisfies isDisplayable
}

func newFileScanner(query *grepQuery) *fileScanner {
	return &fileScanner{query: query, matcher: lineMatcher{searchPattern: query.pattern, multiline: query.multiline}}
}

// copyText returns a copy of the matching file raw for the ledger, or nil once the
// search has copied more than it may retain. Without a copy, recordMatches reads
// the file again, serially: the copy makes the search of a small tree 1.3 times
// as fast.
func (s *fileScanner) copyText(raw string) *text {
	maxCopiedBytes := int64(min(s.query.opts.getRetentionLimit(), 4<<20))
	if len(raw) > maxRetainedFileBytes || s.query.copiedBytes.Add(int64(len(raw))) > maxCopiedBytes {
		return nil
	}
	t, _ := parseText(strings.Clone(raw))
	return t
}

// scanFile streams a file on workerCount goroutines, and collects its rows. name
// selects the language, and becomes the result's Path. It loads the file whole only
// if it has a NUL byte, or if it matches in ViewBlock.
//
// A file that matches needs line numbers, a digest and a check for NUL bytes,
// which together cost more than a search for literals. Most files do not match,
// so this verification starts only at the first match, and the scan restarts if
// that is past the first segment. A large file with no match is scanned 1.8 times
// as fast as with verification from the start.
func (s *fileScanner) scanFile(ctx context.Context, open openFunc, name string, limit resultLimit, workerCount int) (*fileMatches, error) {
	if s.query.opts.NamesOnly {
		return &fileMatches{GrepFile: GrepFile{Path: name}, matchCount: 1}, nil
	}
	matches, err := s.streamFile(ctx, open, name, limit, workerCount, false)
	if err == errLateMatch {
		matches, err = s.streamFile(ctx, open, name, limit, workerCount, true)
	}
	needsBlocks := err == nil && s.query.opts.View == ViewBlock && matches.hasMatch()
	if err != errHasNUL && !needsBlocks {
		return matches, err
	}
	raw, err := readTextFile(open())
	if err != nil {
		return nil, err
	}
	t, err := parseText(unsafeString(raw))
	if err != nil {
		return nil, err
	}
	return s.scanText(ctx, t, name, limit)
}

// scanText collects the rows of t, the whole text of a file.
func (s *fileScanner) scanText(ctx context.Context, t *text, name string, limit resultLimit) (_ *fileMatches, err error) {
	s.reset(name, limit)
	if s.query.opts.View == ViewBlock {
		err = s.collectBlocks(ctx, t)
	} else {
		err = s.collectMatches(ctx, t)
	}
	s.finishSegment(ctx, &segment{text: *t, newBytes: t.raw, chunkHashes: hashChunks(t.raw)})
	return s.finishResult(), err
}

// streamFile makes one pass over a file. Unless verify is set, it may return
// errLateMatch. In ViewBlock it only tests for a match.
func (s *fileScanner) streamFile(ctx context.Context, open openFunc, name string, limit resultLimit, workerCount int, verify bool) (*fileMatches, error) {
	reader, err := open()
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	buffer := segmentBufferPool.Get().(*segmentBuffer)
	defer segmentBufferPool.Put(buffer)
	first := &s.firstSegment
	if *first, err = readFirstSegment(reader, buffer, s.query.opts.Multiline); err != nil {
		return nil, err
	}
	first.trimToWholeLines(s.query.opts.Before)
	s.reset(name, limit)
	err = s.collectMatches(ctx, &first.text)

	// Without a prefilter, matching costs far more than parallel verification, so
	// verifying from the start finds a late match 1.9 times as fast as a restart.
	restartIsCostly := !first.isLast && s.query.pattern.prefilter == nil && workerCount > 1
	verify = verify || restartIsCostly || s.result.hasMatch()
	if verify && err == nil {
		err = first.verify(s.query.opts.hasRows())
	}
	s.finishSegment(ctx, first)
	if !first.isLast && err == nil {
		stream := &fileStream{query: s.query, verify: verify, reader: reader, previous: first, bytesRead: len(first.newBytes), collector: s}
		stream.full.Store(s.isFull())
		runConcurrently(workerCount, func(int) { stream.processSegments(ctx) })
		err = stream.err
	}
	matches := s.finishResult()
	if first.isLast && err == nil && len(matches.batches) > 0 {
		matches.text = s.copyText(first.text.raw)
	}
	return matches, err
}

const (
	// firstSegmentSize is the size of the largest file that is read in one piece.
	firstSegmentSize = 32 * chunkSize
	// segmentSize is the size of each later read, unless one line or its context
	// is longer. It fits in a core's cache.
	segmentSize = 8 * chunkSize
	// maxStreamWorkers is low because reads are serial: more workers would only wait.
	maxStreamWorkers = 4
)

// A segmentBuffer holds a segment, and up to chunkSize bytes carried over from
// the previous one.
type segmentBuffer [chunkSize + firstSegmentSize]byte

var segmentBufferPool = sync.Pool{New: func() any { return new(segmentBuffer) }}

// These errors make scanFile restart the scan.
var (
	errLateMatch = errors.New("the first match is past the first segment")
	errHasNUL    = errors.New("the file contains a NUL byte, and must be loaded whole to tell whether it is binary")
)

// A segment is a range of whole lines of a file. It starts with the last lines of
// the previous segment, which a match may need as context.
type segment struct {
	text      text          // not indexed
	newStart  int           // the offset in text.body of the first line that the previous segment did not have
	newBytes  string        // the bytes read from the file for this segment
	isLast    bool          // the file ends here, or cannot be read further
	collected chan struct{} // closed once its rows are collected; nil for the first segment

	// Set by trimToWholeLines.
	carry      string // what the next segment starts with: context lines, and an incomplete line
	carryStart int    // the offset of carry in text.body

	// Set by verify.
	verified    bool
	chunkHashes []uint64 // of newBytes
}

// readFirstSegment reads up to firstSegmentSize bytes into buffer. It reads the
// whole file if that cannot be split at LF bytes: if multiline is set, if it
// is UTF-16, or if its lines may end in CR.
func readFirstSegment(reader fileReader, buffer *segmentBuffer, multiline bool) (segment, error) {
	buf, atEOF, err := readHead(reader, buffer[:])
	if !atEOF && err == nil {
		buf, atEOF, err = readChunk(reader, buf, firstSegmentSize-len(buf))
	}
	if head := unsafeString(buf); !atEOF && err == nil && (multiline || isUTF16(detectBOM(head)) || !strings.Contains(head, "\n")) {
		buf, err = readRest(reader, buf)
		atEOF = true
	}
	if err != nil {
		return segment{}, err
	}
	t, err := decodeText(unsafeString(buf))
	return segment{text: t, newBytes: t.raw, isLast: atEOF}, err
}

// trimToWholeLines moves an incomplete final line from s.text to s.carry, after a
// copy of the contextLines lines before it. It does not change the last segment.
func (s *segment) trimToWholeLines(contextLines int) {
	if s.isLast {
		return
	}
	body := s.text.body
	end, _ := lineBounds(&s.text, 0, len(body))
	s.text.body = body[:end]
	s.carryStart = findContextStart(&s.text, 0, end, contextLines)
	s.carry = strings.Clone(body[s.carryStart:])
}

// verify does the part of verification that needs no other segment. It returns
// errHasNUL, or sets s.chunkHashes if needsDigest is set.
func (s *segment) verify(needsDigest bool) error {
	content := s.newBytes
	if isUTF16(s.text.bom) {
		content = s.text.body
	}
	if hasNUL(content) {
		return errHasNUL
	}
	if needsDigest {
		s.chunkHashes = hashChunks(s.newBytes)
	}
	s.verified = true
	return nil
}

// A fileStream scans the segments after the first, as an ordered pipeline: each
// worker reads a segment (serially), matches it (in parallel), and collects its
// rows (serially, in file order). On a large file, streaming is 2.2 times as fast
// as loading the file whole, and its memory use does not grow with the file.
type fileStream struct {
	// Immutable.
	query  *grepQuery
	verify bool // compute line numbers and the digest, and check for NUL bytes

	// Reading state, guarded by readMutex.
	readMutex sync.Mutex
	reader    fileReader
	previous  *segment
	bytesRead int

	// Collecting state, owned by the worker whose segment is next in file order.
	collector *fileScanner
	err       error

	// Signals from that worker to the others.
	failed atomic.Bool // err is set
	full   atomic.Bool // the collector needs no more matches
}

// processSegments is the loop of one worker.
func (s *fileStream) processSegments(ctx context.Context) {
	buffer := segmentBufferPool.Get().(*segmentBuffer)
	defer segmentBufferPool.Put(buffer)
	matcher := lineMatcher{searchPattern: s.query.pattern}
	var spans []lineSpan
	for {
		seg, previous, err := s.readSegment(buffer)
		if seg == nil {
			return
		}
		spans = spans[:0]
		if err == nil && !s.full.Load() {
			err = matcher.forEachMatchingLine(ctx, &seg.text, seg.newStart, func(start, end int) bool {
				spans = append(spans, lineSpan{int32(start), int32(end)})
				return true
			})
		}
		if s.verify {
			err = cmp.Or(err, seg.verify(s.query.opts.hasRows()))
		} else if len(spans) > 0 {
			err = cmp.Or(err, errLateMatch)
		}

		if previous.collected != nil {
			<-previous.collected
		}
		if s.err = cmp.Or(s.err, ctx.Err(), err); s.err == nil {
			for i := 0; i < len(spans) && s.err == nil && !s.collector.isFull(); i++ {
				s.err = s.collector.collectLine(ctx, &seg.text, int(spans[i].start), int(spans[i].end))
			}
			s.collector.finishSegment(ctx, seg)
		}
		s.full.Store(s.collector.isFull())
		s.failed.Store(s.err != nil)
		close(seg.collected)
	}
}

// readSegment reads the next segment into buffer, and also returns the previous
// one. It returns nil at the end of the file, or after a worker has failed.
func (s *fileStream) readSegment(buffer *segmentBuffer) (next, previous *segment, err error) {
	s.readMutex.Lock()
	defer s.readMutex.Unlock()
	previous, carrySize := s.previous, len(s.previous.carry)
	if previous.isLast || s.failed.Load() {
		return nil, nil, nil
	}
	var buf []byte
	if carrySize <= chunkSize { // an aligned destination makes the scan about 1.1 times as fast
		buf = buffer[chunkSize-carrySize:][:0]
	}
	buf, atEOF, err := readChunk(s.reader, append(buf, previous.carry...), segmentSize*(1+carrySize/segmentSize))
	if s.bytesRead += len(buf) - carrySize; s.bytesRead > maxFileSize {
		err = errTooLarge
	}
	next = &segment{
		text:      text{body: unsafeString(buf), separator: previous.text.separator},
		newStart:  len(previous.text.body) - previous.carryStart,
		newBytes:  unsafeString(buf[carrySize:]),
		isLast:    atEOF || err != nil,
		collected: make(chan struct{}),
	}
	next.trimToWholeLines(s.query.opts.Before)
	s.previous = next
	return next, previous, err
}

// reset prepares s to collect the rows of a file within limit.
func (s *fileScanner) reset(name string, limit resultLimit) {
	s.result = fileMatches{GrepFile: GrepFile{Path: name}, limit: limit}
	s.offset, s.lineIndex, s.pendingContext, s.displayableEnd = 0, 0, 0, 0
}

// flushBuffer moves the buffered rows to a new batch of the result. The buffer
// keeps the capacity of its large slices.
func (s *fileScanner) flushBuffer() {
	batch := s.buffer
	s.buffer = rowBatch{rows: batch.rows[:0], text: batch.text[:0], textEnds: batch.textEnds[:0]}
	batch.rows, batch.text, batch.textEnds = slices.Clone(batch.rows), slices.Clone(batch.text), slices.Clone(batch.textEnds)
	batch.hashLength = s.query.hashLength
	s.result.batches = append(s.result.batches, &batch)
}

// finishResult returns the result, which shares no memory with s or with the segments.
func (s *fileScanner) finishResult() *fileMatches {
	if len(s.buffer.rows) > 0 {
		s.flushBuffer()
	}
	if !s.result.hasMatch() && !s.result.invalidUTF8 {
		return noMatches
	}
	result := s.result
	return &result
}

// isFull reports whether more matches would not change the result.
func (s *fileScanner) isFull() bool {
	return s.result.truncated || s.query.stopsAtFirstMatch && s.result.matchCount > 0
}

// collectMatches calls collectLine for each matching line of t, until s is full.
// t need not be indexed.
func (s *fileScanner) collectMatches(ctx context.Context, t *text) error {
	if s.query.opts.Multiline && s.query.opts.View == ViewCount {
		return s.query.multiline.findAll(ctx, t.body, func([]int) bool {
			s.result.matchCount, s.result.Count = 1, s.result.Count+1
			return true
		})
	}
	var lineErr error
	err := s.matcher.forEachMatchingLine(ctx, t, 0, func(start, end int) bool {
		lineErr = s.collectLine(ctx, t, start, end)
		return lineErr == nil && !s.isFull()
	})
	return cmp.Or(err, lineErr)
}

// collectLine adds the matching line t.body[start:end] to the result.
func (s *fileScanner) collectLine(ctx context.Context, t *text, start, end int) error {
	result := &s.result
	switch {
	case s.query.stopsAtFirstMatch:
		result.matchCount = 1
	case s.query.opts.View == ViewCount:
		count, err := s.matcher.countMatches(ctx, t.trimLineEnding(t.body[start:end]))
		result.matchCount, result.Count = 1, result.Count+count
		return err
	case result.skippedCount < result.limit.skipCount:
		result.skippedCount++
	case s.addContext(ctx, t, start) && result.matchCount < result.limit.maxMatches && s.addMatch(ctx, t, start, end):
		result.matchCount++
	default:
		result.truncated = true
	}
	return nil
}

// finishSegment follows the last collectLine for seg. It adds the trailing context,
// includes seg in the size and digest, and moves the cursor to the next segment.
func (s *fileScanner) finishSegment(ctx context.Context, seg *segment) {
	result, t := &s.result, &seg.text
	result.truncated = result.truncated || !s.addContext(ctx, t, len(t.body))
	if s.query.requiresUTF8 && !result.invalidUTF8 {
		result.invalidUTF8 = !utf8.ValidString(t.body[seg.newStart:])
	}
	result.fileSize += len(seg.newBytes)
	for _, hash := range seg.chunkHashes {
		result.digest = extendDigest(result.digest, hash)
	}
	if seg.verified && !s.isFull() {
		s.skipTo(t, seg.carryStart)
	}
	s.offset, s.displayableEnd = max(s.offset-seg.carryStart, 0), 0
}

// findContextStart returns the start of the line that is lineCount lines before
// the line at offset, or minOffset if that is greater.
func findContextStart(t *text, minOffset, offset, lineCount int) int {
	for ; lineCount > 0 && offset > minOffset; lineCount-- {
		offset = t.lineStart(offset - 1)
	}
	return offset
}

// skipTo advances the cursor to offset, unless it is already past it.
func (s *fileScanner) skipTo(t *text, offset int) {
	if offset > s.offset {
		s.lineIndex += t.countLineEndings(s.offset, offset)
		s.offset = offset
	}
}

// addContext adds the pending context lines that start before the offset end.
func (s *fileScanner) addContext(ctx context.Context, t *text, end int) bool {
	for ; s.pendingContext > 0 && s.offset < end; s.pendingContext-- {
		if !s.addRow(ctx, ' ', t, t.nextLineStart(s.offset)) {
			return false
		}
	}
	return true
}

// addMatch adds the matching line t.body[start:end], after its leading context.
func (s *fileScanner) addMatch(ctx context.Context, t *text, start, end int) bool {
	before, after := s.query.opts.Before, s.query.opts.After
	if s.result.limit.omitContext {
		before, after = 0, 0
	}
	s.skipTo(t, findContextStart(t, s.offset, start, before))
	if before > 0 || after > 0 {
		s.pendingContext = before
		if !s.addGapMarker() || !s.addContext(ctx, t, start) {
			return false
		}
		s.pendingContext = after
	}
	return s.addRow(ctx, '>', t, end)
}

// addRow adds the line from the cursor to the offset end, and advances the cursor.
// A matching line that is too long is truncated around its first match.
func (s *fileScanner) addRow(ctx context.Context, mark byte, t *text, end int) bool {
	line, focus := t.trimLineEnding(t.body[s.offset:end]), 0
	row, displayed := printedRow{line: int32(s.lineIndex), mark: mark}, line
	tooLong := len(line) > s.result.limit.maxLineBytes
	if tooLong && mark == '>' {
		focus, _ = s.matcher.findMatchOffset(ctx, line) // the search checks ctx again
	}
	replaced := tooLong || !s.isRowDisplayable(t, end)
	if replaced {
		displayed, row.truncated = truncateLine(line, s.result.limit.maxLineBytes, focus)
	}
	b := &s.buffer
	if b.outputBytes >= maxBatchBytes {
		s.flushBuffer()
	}
	if !s.reserveOutput(measureRow(row, s.query.hashLength, displayed)) {
		return false
	}
	if replaced {
		if b.displayText == nil {
			b.displayText = map[int]string{}
		}
		b.displayText[len(b.rows)] = displayed
	}
	b.rows = append(b.rows, row)
	b.text = append(b.text, line...)
	b.textEnds = append(b.textEnds, int32(len(b.text)))
	s.offset, s.lineIndex = end, s.lineIndex+1
	s.result.minLineCount = s.lineIndex
	return true
}

// isRowDisplayable is isDisplayable for the text from the cursor to the offset end.
// It validates ahead: if every line matches, a call for each line would take a
// sixth of the CPU time of a search.
func (s *fileScanner) isRowDisplayable(t *text, end int) bool {
	const lookaheadBytes = 512
	if end > s.displayableEnd {
		if ahead := runeStart(t.body, min(end+lookaheadBytes, len(t.body))); isDisplayable(t.body[s.offset:ahead]) {
			s.displayableEnd = ahead
		}
	}
	return end <= s.displayableEnd || isDisplayable(t.body[s.offset:end])
}

// addNote adds a line without an anchor after the last row.
func (s *fileScanner) addNote(note string) bool {
	if !s.reserveOutput(measureLines(note)) {
		return false
	}
	s.buffer.notes = append(s.buffer.notes, rowNote{len(s.buffer.rows) - 1, note})
	return true
}

// addGapMarker adds "..." if lines have been skipped since the last row.
func (s *fileScanner) addGapMarker() bool {
	lastRowEnd := s.result.minLineCount
	return lastRowEnd == 0 || lastRowEnd == s.lineIndex || s.addNote("...")
}

// reserveOutput adds size to the output size if it fits, and reports whether it did.
func (s *fileScanner) reserveOutput(size outputBudget) bool {
	total := s.result.outputSize.plus(size)
	if !s.result.limit.budget.fits(total) {
		return false
	}
	s.result.outputSize = total
	s.buffer.outputBytes += size.bytes
	return true
}

// collectBlocks adds the innermost definition around each match in t, after the
// header lines of the definitions that enclose it.
func (s *fileScanner) collectBlocks(ctx context.Context, t *text) error {
	limit := s.result.limit
	var matchLines []int
	err := s.matcher.forEachMatchingLine(ctx, t, 0, func(start, _ int) bool {
		matchLines = append(matchLines, t.lineIndexAt(start))
		return len(matchLines)-limit.skipCount <= limit.maxMatches
	})
	s.result.skippedCount = min(limit.skipCount, len(matchLines))
	matchLines = matchLines[s.result.skippedCount:]
	if err != nil || len(matchLines) == 0 {
		return err
	}
	exceedsLimit := len(matchLines) > limit.maxMatches
	matchLines = matchLines[:min(len(matchLines), limit.maxMatches)]
	lines, endNotes := s.selectBlocks(t, findDefinitions(s.result.Path, t), matchLines)
	if len(lines) > 0 && detectLanguage(s.result.Path) == languageUnknown { // once, after the first block
		endNotes[lines[0].hi-1] = strings.TrimSpace(endNotes[lines[0].hi-1] + "\n" + indentationNote)
	}
	s.result.truncated = !s.addBlocks(ctx, t, lines, matchLines, endNotes) || exceedsLimit
	return nil
}

// selectBlocks returns the lines of t to display for matchLines. endNotes
// has a note for the last displayed line of each block that may continue below it.
func (s *fileScanner) selectBlocks(t *text, defs *definitionIndex, matchLines []int) (lines lineSet, endNotes map[int]string) {
	var ranges []lineRange
	endNotes = map[int]string{}
	for _, line := range matchLines {
		ranges = append(ranges, singleLine(line))
		if s.result.limit.omitContext {
			continue
		}
		headers, block, complete := defs.findEnclosingBlock(line)
		for _, header := range headers {
			ranges = append(ranges, singleLine(header))
		}
		if !fitsInReply(s.query.opts.MaxBytes, t, block) { // the block could fill the page before the match
			block, complete = lineRange{line - refusalContextLines, line + refusalContextLines + 1}.intersect(block), false
		}
		ranges = append(ranges, block)
		if !complete {
			endNotes[block.hi-1] = endNotFoundNote
		}
	}
	return newLineSet(ranges), endNotes
}

// addBlocks adds the lines that selectBlocks returned.
func (s *fileScanner) addBlocks(ctx context.Context, t *text, lines lineSet, matchLines []int, endNotes map[int]string) bool {
	for _, block := range lines {
		s.offset, s.lineIndex = int(t.lineStarts[block.lo]), block.lo
		if !s.addGapMarker() {
			return false
		}
		for i := block.lo; i < block.hi; i++ {
			mark := byte(' ')
			if _, isMatch := slices.BinarySearch(matchLines, i); isMatch {
				mark = '>'
			}
			if !s.addRow(ctx, mark, t, int(t.lineStarts[i+1])) {
				return false
			}
			if note := endNotes[i]; note != "" && !s.addNote(note) {
				return false // a match is not counted, so the next page repeats it with the note
			}
			if mark == '>' {
				s.result.matchCount++
			}
		}
	}
	return true
}
