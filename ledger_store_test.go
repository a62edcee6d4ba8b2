package hashline

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestCorruptStore(t *testing.T) {
	for name, corrupt := range map[string]func(path string){
		"store directory deleted":              func(path string) { mustSucceed(os.RemoveAll(filepath.Dir(filepath.Dir(path)))) },
		"history file truncated":               func(path string) { mustSucceed(os.Truncate(path, 100)) },
		"corrupt header":                       func(path string) { corruptByte(path, 0) },
		"corrupt version data":                 func(path string) { corruptByte(path, -9) },
		"corrupt fingerprints":                 func(path string) { corruptByte(path, int(historyHeaderSize)+1) },
		"history file replaced by a directory": func(path string) { mustSucceed(errors.Join(os.Remove(path), os.MkdirAll(path+"/x", 0o700))) },
	} {
		t.Run(name, func(t *testing.T) {
			s := newTestWorkspace(t, Options{LedgerDir: filepath.Join(t.TempDir(), "ledger")})
			s.writeFile("f", wordsToLines("secret x secret"))
			oldAnchor := s.readAnchors("f")[3]
			path := must(filepath.Glob(filepath.Join(s.ledger.store.dir, "*"+historyFileSuffix)))[0]
			assertOmits(t, string(must(os.ReadFile(path))), "secret")
			corrupt(path)
			s.writeFile("f", wordsToLines("a b secret x secret"))
			var editErr *EditError
			for range 2 {
				editErr = asEditError(t, s.tryApply("f", replaceEdit(oldAnchor, "new")))
			}
			assertEqual(t, s.mustApply("f", replaceEdit(editErr.Current[len(editErr.Current)-1].Anchor, "new")).New, wordsToLines("a b secret x new"))
		})
	}
}

func TestUnusableStore(t *testing.T) {
	s := newTestWorkspace(t, Options{})
	_, err := NewWorkspace(s.root, Options{LedgerDir: s.writeFile("a file", "")})
	assertContains(t, fmt.Sprint(err), "cannot store the ledger")
}

func TestStoreIsPruned(t *testing.T) {
	store := must(openLedgerStore(t.TempDir()))
	createFile := func(name string, size int64, ageDays int) {
		path := filepath.Join(store.dir, name)
		mustSucceed(errors.Join(os.WriteFile(path, nil, 0o600), os.Truncate(path, size)))
		modTime := must(os.Stat(path)).ModTime().AddDate(0, 0, -ageDays)
		mustSucceed(os.Chtimes(path, modTime, modTime))
	}
	createFile("new.ledger", maxLedgerBytes-diskBlockSize, 1)
	createFile("over.ledger", 2*diskBlockSize, 2)
	createFile("locked.ledger", 0, 40)
	createFile("old.ledger", 0, 41)
	createFile("other", 0, 42)
	locked := must(os.Open(filepath.Join(store.dir, "locked.ledger")))
	defer locked.Close()
	tryLock(locked)
	store.prune()
	var remainingNames []string
	for _, entry := range must(os.ReadDir(store.dir)) {
		remainingNames = append(remainingNames, entry.Name())
	}
	assertEqual(t, slices.DeleteFunc(remainingNames, func(name string) bool { return name == "probe" }), []string{"locked.ledger", "new.ledger", "other"})
}

// corruptByte increments the byte at offset in the file at path. A negative offset is relative to the end.
func corruptByte(path string, offset int) {
	b := must(os.ReadFile(path))
	b[(offset+len(b))%len(b)]++
	mustSucceed(os.WriteFile(path, b, 0o600))
}

func TestStorePrunesAsItGrows(t *testing.T) {
	s := newTestWorkspace(t, Options{LedgerDir: t.TempDir()})
	stalePath := filepath.Join(s.ledger.store.dir, "stale"+historyFileSuffix)
	expiredTime := time.Now().Add(-2 * maxHistoryAge)
	mustSucceed(errors.Join(os.WriteFile(stalePath, nil, 0o600), os.Chtimes(stalePath, expiredTime, expiredTime)))
	s.writeFile("f", strings.Repeat("x\n", 200_000)) // 200,000 lines make the history file large enough to trigger pruning
	s.readAnchor(1)
	assertAbsent(t, stalePath)
}

func TestFileOfTooManyLinesToAlign(t *testing.T) {
	s := newTestWorkspace(t, Options{LedgerDir: t.TempDir()})
	s.writeFile("f", strings.Repeat("x\n", maxAlignedLines+1))
	anchor := s.readAnchor(2)
	s.mustApply("f", prependEdit("top"))
	s.mustApply("f", insertAfter(anchor, "own edits are still followed"))
	assertLess(t, must(os.Stat(must(filepath.Glob(filepath.Join(s.ledger.store.dir, "*"+historyFileSuffix)))[0])).Size(), 1000)
	s.writeFile("f", s.readFile("f")+"external\n")
	assertErrorIs(t, s.tryApply("f", insertAfter(anchor, "x")), ErrStale)
}

// FuzzDecodeHistory passes arbitrary bytes to decodeHistory, bypassing the checksum. The decoded
// history must resolve anchors within bounds, and its encoding must round-trip.
func FuzzDecodeHistory(f *testing.F) {
	texts := []*text{splitLines("a\nb\n}\n}\n", '\n'), splitLines("b\n}\nc\n", '\n'), splitLines("x\nb\n}\nc\n", '\n')}
	var history fileHistory
	for i, t := range append(texts, texts[0]) {
		history.syncTo(t)
		history.recordDisplayed(newDisplayedLines([]printedRow{{line: 0}, {line: 2, truncated: true}}, i%2 == 0))
		history.recordBatch(uint64(i), diffTexts(texts[0], t))
		f.Add(appendHistory(nil, &history))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		history := decodeHistory(data)
		for _, text := range texts {
			history.syncTo(text)
			for versionIndex := range history.versions {
				for line := range 5 {
					for _, mode := range []anchorMode{versionedMode, plainMode} {
						resolver := anchorResolver{history: &history, mode: mode}
						resolved := resolver.resolve(Anchor{Line: line + 1, Hash: string(appendHash(nil, versionedHash(line, history.versions[versionIndex].tag), longHashLength))})
						if !text.allLines().contains(resolved.line) {
							t.Fatalf("resolved to index %d of %d lines", resolved.line, text.lineCount())
						}
						findChangesSince(&history, resolved.version, text.allLines())
					}
				}
				hasAppliedBatch(&history, 1, versionIndex)
			}
			findChangesSinceDisplayed(&history, text.allLines())
			findTruncatedLines(&history, text.allLines())
			hasher := history.anchorHasher(shortMode, false)
			hasher.hash(0, "a")
			history.prune()
		}
		encoded := appendHistory(nil, &history)
		if decoded := decodeHistory(encoded); !decoded.isEmpty() {
			assertEqual(t, appendHistory(nil, &decoded), encoded)
		}
	})
}
