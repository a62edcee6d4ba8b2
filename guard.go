package hashline

// This file is the access policy of a workspace: which paths it may read, write,
// create and search. Confinement to the allowed directories is in fsio_path.go.

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

var (
	errDenied = errorf(fs.ErrPermission, "this workspace denies access to it")
	errSecret = errorf(fs.ErrPermission, "files like this contain secrets, and are refused unless the user sets "+
		"Options.AllowSecrets. Ask the user for what you need")
	errWriteDenied      = errorf(fs.ErrPermission, "it is write-protected (Options.DenyWrite). Ask the user to make the change")
	errRepositoryWrite  = errorf(fs.ErrPermission, "files in a version control directory cannot be written. Use the commands of git, hg, svn or jj")
	errRepositorySearch = errorf(fs.ErrPermission, "a version control directory is never searched. Use the commands of git, hg, svn or jj")
	errAuxiliaryFile    = errorf(fs.ErrPermission, "it is the temp file, backup or journal of a write, and may contain anything. Ask the user to inspect it")
)

// parseDeny compiles Options.Deny and Options.DenyWrite. A list with no patterns stays nil.
func (w *Workspace) parseDeny() error {
	var roots []string
	for _, root := range w.storage.rootPaths() {
		roots = append(roots, filepath.ToSlash(root))
	}
	home, _ := os.UserHomeDir()
	resolve := func(path string) string {
		resolved, _ := evalSymlinks(filepath.FromSlash(path))
		return filepath.ToSlash(resolved)
	}
	var denyErr, denyWriteErr error
	w.deny, denyErr = parseDenyList(w.opts.Deny, roots, filepath.ToSlash(home), resolve, w.opts.AllowOutside != nil)
	w.denyWrite, denyWriteErr = parseDenyList(w.opts.DenyWrite, roots, filepath.ToSlash(home), resolve, w.opts.AllowOutside != nil)
	return cmp.Or(denyErr, denyWriteErr)
}

// resolveAllowed resolves a caller's path, and checks that it may be opened in mode.
func (w *Workspace) resolveAllowed(ctx context.Context, path string, mode openMode) (resolvedPath, error) {
	p, err := w.resolvePath(ctx, path)
	if err != nil {
		return resolvedPath{}, err
	}
	return p, w.checkAccess(ctx, p, mode)
}

// resolvePath expands a leading "~" element in a caller's path, and resolves it. It enforces
// neither Options.AllowOutside nor the other rules of checkAccess.
func (w *Workspace) resolvePath(ctx context.Context, path string) (resolvedPath, error) {
	if path == "" || hasNUL(path) {
		return resolvedPath{}, errorf(ErrInvalid, "a path cannot be empty or contain a NUL")
	}
	if path == "~" || strings.HasPrefix(path, "~/") {
		home, err := os.UserHomeDir()
		if err != nil {
			return resolvedPath{}, err
		}
		path = home + path[1:]
	}
	p, err := w.storage.resolvePath(ctx, path)
	if err != nil || isASCII(p.path) {
		return p, err
	}
	storedPath, err := w.findStoredPath(ctx, p.path)
	if err != nil || storedPath == p.path {
		return p, err
	}
	stored, err := w.storage.resolvePath(ctx, storedPath)
	stored.requested, stored.aliases = p.requested, append(stored.aliases, p.aliases...)
	return stored, err
}

// findStoredPath returns the resolved path with each element spelled as its directory lists it.
// APFS opens any Unicode normalization of a name, so a rule must not depend on the one that a
// caller typed. The standard library cannot normalize, so entries are compared by file identity.
func (w *Workspace) findStoredPath(ctx context.Context, path string) (string, error) {
	if isASCII(path) || filepath.Dir(path) == path || slices.Contains(w.storage.rootPaths(), path) {
		return path, nil
	}
	parent, err := w.findStoredPath(ctx, filepath.Dir(path))
	name := filepath.Base(path)
	if path = filepath.Join(parent, name); err != nil || isASCII(name) {
		return path, err
	}
	info, err := w.storage.lstat(ctx, path)
	if err != nil {
		return path, nil // a new name, or an error that opening path will report
	}
	entries := w.listEntries(ctx, parent)
	if len(entries) == 0 || slices.ContainsFunc(entries, func(e dirEntry) bool { return e.name == name }) {
		return path, nil
	}
	var storedPaths []string
	for _, entry := range entries {
		candidate := filepath.Join(parent, entry.name)
		if candidateInfo, _ := w.storage.lstat(ctx, candidate); os.SameFile(info, candidateInfo) {
			storedPaths = append(storedPaths, candidate)
		}
	}
	if len(storedPaths) != 1 { // it has hard links, or its FS has no file identities
		return path, invalidf("the directory lists this file under another name. List it, and copy the name exactly")
	}
	return storedPaths[0], nil
}

// listEntries returns the entries of the resolved path dir, with no rule applied, or nil on
// any error. The result is cached for the call, and must not be modified.
func (w *Workspace) listEntries(ctx context.Context, dir string) []dirEntry {
	entries, _ := memoize(ctx, dir, func() ([]dirEntry, error) {
		opened, err := w.storage.openDirectory(ctx, resolvedPath{path: dir})
		if opened == nil || err != nil {
			return nil, err
		}
		defer opened.close()
		return opened.list()
	})
	return entries
}

// checkAccess returns an error if p may not be opened in mode. It checks both the
// requested and the resolved path, so that a symbolic link bypasses no rule. If p.isOutside is
// set, it may call Options.AllowOutside, so the caller must then hold no lock.
func (w *Workspace) checkAccess(ctx context.Context, p resolvedPath, mode openMode) error {
	isRestricted, isWrite := !w.opts.Unconfined || w.deny != nil, mode != openForRead
	switch {
	case w.isDenied(p.path, false) || w.isDenied(p.requested, false):
		return errDenied
	case mode == openForCreate && trimSeparators(p.requested) != p.requested:
		return newNotRegularError("a directory path")
	case isRestricted && isAuxiliaryName(filepath.Base(p.path)),
		isWrite && strings.Contains(strings.ToLower(p.path), journalName): // as a file or as a directory
		return errAuxiliaryFile
	case isWrite && !w.opts.Unconfined && w.isInRepositoryStore(ctx, p):
		return errRepositoryWrite
	case w.guardsSecrets() && w.isSecretPath(ctx, p, mode):
		return errSecret
	case isWrite && w.denyWrite != nil && w.isWriteDenied(ctx, p):
		return errWriteDenied
	}
	// The host is asked after the rules above, so that it never prompts for a path that they
	// refuse, and before any content is read.
	if err := w.requestGrant(ctx, p, isWrite); err != nil {
		return err
	}
	if w.guardsSecrets() && mode != openForCreate && slices.ContainsFunc(p.aliases, hasKeyExtension) {
		return checkNoPrivateKey(w.readRawContent(ctx, p))
	}
	return nil
}

// A grant is the permission of Options.AllowOutside to read, or to read and write, one path.
type grant struct {
	path    string
	isWrite bool
}

// requestGrant calls Options.AllowOutside, unless p is inside the workspace or the call has a grant for it.
func (w *Workspace) requestGrant(ctx context.Context, p resolvedPath, isWrite bool) error {
	if !p.isOutside {
		return nil
	}
	grants := &getCallCache(ctx).grants
	if _, isGranted := grants.Load(grant{p.path, isWrite}); isGranted || ctx.Err() != nil {
		return ctx.Err()
	}
	if err := w.opts.AllowOutside(ctx, p.path, isWrite); err != nil {
		return errorf(errors.Join(ErrOutside, err), "the path is outside the workspace, and access was refused: %v", err)
	}
	grants.Store(grant{p.path, isWrite}, true)
	grants.Store(grant{p.path, false}, true)
	return nil
}

// probePath resolves a path that no caller has named, and reports whether the policy allows
// reading it. It never calls Options.AllowOutside.
func (w *Workspace) probePath(ctx context.Context, path string) (_ resolvedPath, isAllowed bool) {
	p, err := w.resolvePath(ctx, path)
	return p, err == nil && !p.isOutside && w.checkAccess(ctx, p, openForRead) == nil
}

// isReadable reports whether path exists, and passes probePath.
func (w *Workspace) isReadable(ctx context.Context, path string) bool {
	p, ok := w.probePath(ctx, path)
	if !ok {
		return false
	}
	info, err := w.storage.lstat(ctx, p.path)
	return err == nil && !w.isDenied(p.path, info.IsDir())
}

// checkSearchable returns an error if a search may not start at p. An unconfined
// workspace recognizes a git directory by its name only.
func (w *Workspace) checkSearchable(ctx context.Context, p resolvedPath) error {
	checksEntries := !w.opts.Unconfined && p.name != "."
	if hasRepositoryStoreElement(p.name) || checksEntries && (w.isInRepositoryStore(ctx, p) || w.isGitDirectory(ctx, p.path)) {
		return errRepositorySearch
	}
	return nil
}

// isHidden reports whether listings and searches omit the entry e of dir.
func (w *Workspace) isHidden(dir string, e dirEntry) bool {
	return isAuxiliaryName(e.name) || w.deny != nil && w.isDenied(filepath.Join(dir, e.name), e.fileType.IsDir())
}

// isDenied reports whether Options.Deny matches the absolute path.
func (w *Workspace) isDenied(path string, isDir bool) bool { return w.deny.matches(path, isDir) }

// Write protection

// isWriteDenied reports whether Options.DenyWrite matches p, or another path that leads to the
// same file. Only a walk of the whole tree would find every such path, so it looks in each root
// and in each ancestor of p inside a root; see findProtectedEntries.
func (w *Workspace) isWriteDenied(ctx context.Context, p resolvedPath) bool {
	if w.denyWrite.matches(p.path, false) || w.denyWrite.matches(p.requested, false) {
		return true
	}
	info, _ := w.storage.lstat(ctx, p.path) // os.SameFile is false for nil
	includesFiles := info != nil && mayHaveHardLinks(info)
	protectsPath := func(e protectedEntry) bool {
		name, isInside := relativePath(foldPathCase(e.target), foldPathCase(p.path))
		return isInside && w.denyWrite.matches(filepath.Join(e.path, name), false) || os.SameFile(e.info, info)
	}
	return slices.ContainsFunc(append(w.storage.rootPaths(), listAncestors(p)...), func(dir string) bool {
		entries, _ := memoize(ctx, strconv.FormatBool(includesFiles)+dir, func() ([]protectedEntry, error) {
			return w.findProtectedEntries(ctx, dir, dir, includesFiles, 0), nil
		})
		return slices.ContainsFunc(entries, protectsPath)
	})
}

// A protectedEntry is a directory entry that Options.DenyWrite matches, or may match a path under.
type protectedEntry struct {
	path   string
	target string      // path with its symbolic links resolved; it need not exist
	info   fs.FileInfo // of target, if it exists and path is matched as a file; otherwise nil
}

// findProtectedEntries returns the protected entries of dir, whose resolved path is resolvedDir,
// and recursively those of each subdirectory whose name is in a pattern. It skips regular files
// unless includesFiles is set, since they matter only as hard links. depth is the recursion depth.
func (w *Workspace) findProtectedEntries(ctx context.Context, dir, resolvedDir string, includesFiles bool, depth int) (found []protectedEntry) {
	const maxDepth = 4 // links may form a cycle
	for _, entry := range w.listEntries(ctx, resolvedDir) {
		if entry.fileType.IsRegular() && !includesFiles {
			continue
		}
		isInPattern := w.denyWrite.matchesRuleComponent(entry.name)
		if !isInPattern && depth == 0 {
			continue
		}
		e := protectedEntry{path: filepath.Join(dir, entry.name), target: filepath.Join(resolvedDir, entry.name)}
		if entry.fileType&fs.ModeSymlink != 0 {
			e.target, _ = resolveLinks(ctx, w.storage, e.target)
		}
		if w.denyWrite.matches(e.path, false) {
			e.info, _ = w.storage.lstat(ctx, e.target)
		}
		found = append(found, e)
		if isInPattern && !entry.fileType.IsRegular() && depth < maxDepth {
			found = append(found, w.findProtectedEntries(ctx, e.path, e.target, includesFiles, depth+1)...)
		}
	}
	return found
}

// listAncestors returns the directories above p, up to the root of its first alias.
func listAncestors(p resolvedPath) (ancestors []string) {
	ancestor := p.path
	for range strings.SplitSeq(p.aliases[0], "/") {
		ancestor = filepath.Dir(ancestor)
		ancestors = append(ancestors, ancestor)
	}
	return ancestors
}

// Secrets

// guardsSecrets reports whether files with secrets are refused even when a caller
// names them explicitly.
func (w *Workspace) guardsSecrets() bool { return !w.opts.Unconfined && !w.opts.AllowSecrets }

// isSecretPath reports whether an alias of p is a usual location of secrets, or p is a
// configuration file of a git directory.
func (w *Workspace) isSecretPath(ctx context.Context, p resolvedPath, mode openMode) bool {
	ancestors := listAncestors(p)
	for _, name := range p.aliases {
		if mode == openForCreate && matchesNameVariant(path.Base(name), isEnvName) {
			name = path.Dir(name) + "/" // a new .env file discloses nothing
		}
		if hasSecretElement(filepath.Base(ancestors[len(ancestors)-1]), name) {
			return true
		}
	}
	return strings.HasPrefix(foldPathCase(filepath.Base(p.path)), "config") && w.isGitDirectory(ctx, ancestors[0])
}

// isSecretEntry reports whether a search treats entry, of the directory dir at dirPath, as a secret.
// It reads only files with a key extension, and counts one that it cannot read as a secret.
func (w *Workspace) isSecretEntry(dir directory, dirPath string, entry dirEntry, inGitDirectory bool) bool {
	if !mayBeSecret(entry.name) {
		return false
	}
	if inGitDirectory && isGitConfig([]string{entry.name}) || isSecretName(filepath.Base(dirPath), entry.name, entry.fileType.IsDir()) {
		return true
	}
	return entry.fileType.IsRegular() && hasKeyExtension(entry.name) && checkNoPrivateKey(readTextFile(dir.open(entry.name))) != nil
}

// mayBeSecret returns false only if name satisfies none of isSecretName, isGitConfig and hasKeyExtension.
// It makes isSecretEntry 4 times as fast.
func mayBeSecret(name string) bool {
	for i := range len(name) {
		if name[i] >= utf8.RuneSelf || name[i] == '.' && hasPrefixFold(name[i+1:], "env", "pem", "key") {
			return true
		}
	}
	return hasPrefixFold(name, ".", "#", "id_", "config", "hgrc")
}

// hasSecretElement reports whether the slash-separated path has a secret name, or is under one.
// path is relative to a directory named parent.
func hasSecretElement(parent, path string) bool {
	elements := strings.Split(path, "/")
	normalized := normalizePath(strings.Split(foldPathCase(path), "/"))
	for i, name := range elements {
		if normalized[i] == ".git" && isGitConfig(normalized[i+1:]) || isSecretName(parent, name, i < len(elements)-1) {
			return true
		}
		parent = name
	}
	return false
}

// A new kind of secret name must also satisfy mayBeSecret.

const sampleWords = `(examples?|samples?|template|tmpl|tpl|dist)`

var (
	// secretNames has the names of files and directories that contain secrets.
	secretNames = []string{".envrc", ".ssh", ".aws", ".netrc", ".npmrc", ".pypirc", ".pgpass", ".git-credentials"}

	// secretParents maps the name of a file to the directory in which it contains secrets.
	secretParents = map[string]string{"config": ".kube", "config.json": ".docker", "hgrc": ".hg"}

	// copySuffixes has the words that mark a backup, or a variant for one environment.
	copySuffixes = strings.Fields("bak backup bkp old orig save swp swo tmp copy local dev development test staging prod production")

	// sampleNamePattern matches a name such as .env.example, .env.local.dist, sample.env,
	// .env.sample-prod or .env.d.ts, but not sample-app.env.
	sampleNamePattern = compileLazily(`(^|[._-])` + sampleWords + `([.~]|$)|^\.env(rc)?[._-]` + sampleWords + `[_-]|\.d\.ts$`)

	// publicExtensions has the extensions of a public key and of source code.
	publicExtensions = strings.Fields(".pub .c .cpp .cs .go .h .java .js .md .php .py .rb .rs .ts")

	// sshKeyNamePattern matches ssh-keygen's default names, with an optional suffix such
	// as _sk, -work, 2 or .bak.
	sshKeyNamePattern = compileLazily(`^id_(rsa|dsa|ecdsa|ed25519)([^a-z]|$)`)

	// privateKeyMarkers has text from a private key in the formats of PEM and OpenSSH, PGP, SSH2, PuTTY and age.
	privateKeyMarkers = []string{"PRIVATE KEY-----", "PRIVATE KEY BLOCK-----", "PRIVATE KEY ----", "PuTTY-User-Key-File-", "AGE-SECRET-KEY-"}

	// derPrivateKeyPattern matches the start of a private key in DER, without its NULs: a SEQUENCE
	// whose first element is the INTEGER 0 or 1.
	derPrivateKeyPattern = compileLazily(`(?s)^\x30.{1,3}\x02\x01[\x01\x02\x30]`)
)

// isSecretName reports whether the entry name, of a directory named parent, usually contains secrets.
func isSecretName(parent, name string, isDir bool) bool {
	return matchesNameVariant(name, func(variant string) bool {
		if secretParent, ok := secretParents[variant]; ok {
			return matchesNameVariant(parent, func(parent string) bool { return parent == secretParent })
		}
		switch isEnv := isEnvName(variant); {
		case isEnv && isDir: // .env-py3 is a Python environment; the name .env does not show whether it is one
			return strings.HasPrefix(normalizeName(foldPathCase(name))+".", ".env.")
		case isEnv || strings.HasPrefix(variant, ".envrc."):
			return !isDir && !sampleNamePattern().MatchString(variant)
		case strings.HasPrefix(variant, "id_"):
			return sshKeyNamePattern().MatchString(variant) && !slices.Contains(publicExtensions, path.Ext(variant))
		}
		return strings.HasPrefix(variant, ".") && slices.Contains(secretNames, variant)
	})
}

// matchesNameVariant reports whether matches accepts the case-folded name, the name that Windows
// or macOS opens for it, or the name of the file that it is a copy of.
func matchesNameVariant(name string, matches func(string) bool) bool {
	name = foldPathCase(name)
	normalized := normalizeName(name)
	original := trimCopySuffixes(normalized)
	return matches(name) || normalized != name && matches(normalized) || original != normalized && matches(original)
}

// trimCopySuffixes returns "a" for a name such as a~, #a#, a.1, a (2), a.local or a.bak-2024.
func trimCopySuffixes(name string) string {
	name = strings.TrimRightFunc(name, func(r rune) bool { return !unicode.IsLetter(r) })
	if i := len(strings.TrimRightFunc(name, unicode.IsLetter)); i > 0 && slices.Contains(copySuffixes, name[i:]) {
		return trimCopySuffixes(name[:i])
	}
	return strings.TrimPrefix(name, "#")
}

// isEnvName reports whether the case-folded name is that of a file of environment variables.
func isEnvName(name string) bool {
	return strings.HasSuffix(name, ".env") || hasAnyPrefix(name, ".env.", ".env~", ".env-", ".env_")
}

// isGitConfig reports whether components, a path relative to .git, is the
// configuration of the repository, a submodule or a worktree. A remote's URL in it
// can contain a token.
func isGitConfig(components []string) bool {
	if len(components) == 0 {
		return false
	}
	name := components[len(components)-1]
	hasConfigName := name == "config" || name == "config.worktree"
	inConfigDir := len(components) == 1 || components[0] == "modules" || components[0] == "worktrees"
	return hasConfigName && inConfigDir
}

// hasKeyExtension reports whether the slash-separated name ends in .pem or .key, or is a copy of such a
// name. The file may hold a certificate or a public key, so its content decides whether it is a secret.
func hasKeyExtension(name string) bool {
	return matchesNameVariant(path.Base(name), func(name string) bool { return strings.HasSuffix(name, ".pem") || strings.HasSuffix(name, ".key") })
}

// checkNoPrivateKey takes the results of reading a file. It returns errSecret if content has a private
// key, and readErr if the file may have one. ErrBinary is no such error, since a search displays no
// binary file.
func checkNoPrivateKey(content []byte, readErr error) error {
	text := strings.ReplaceAll(unsafeString(content), "\x00", "") // this decodes the markers in UTF-16
	hasMarker := slices.ContainsFunc(privateKeyMarkers, func(marker string) bool { return strings.Contains(text, marker) })
	switch {
	case hasMarker, derPrivateKeyPattern().MatchString(text):
		return errSecret
	case errors.Is(readErr, ErrBinary), errors.Is(readErr, ErrInvalid), errors.Is(readErr, fs.ErrNotExist):
		return nil
	}
	return readErr
}

// Version control directories

// isRepositoryStoreName reports whether name is that of a version control system's directory,
// or is equivalent to one on macOS or Windows.
func isRepositoryStoreName(name string) bool {
	return strings.HasPrefix(name, ".") && slices.Contains([]string{".git", ".hg", ".svn", ".jj"}, normalizeName(foldPathCase(name)))
}

// hasRepositoryStoreElement reports whether an element of the slash-separated name satisfies isRepositoryStoreName.
func hasRepositoryStoreElement(name string) bool {
	return slices.ContainsFunc(strings.Split(name, "/"), isRepositoryStoreName)
}

// isInRepositoryStore reports whether an alias of p satisfies hasRepositoryStoreElement, or p has
// an ancestor within the workspace that is a git directory under any name.
func (w *Workspace) isInRepositoryStore(ctx context.Context, p resolvedPath) bool {
	return slices.ContainsFunc(p.aliases, hasRepositoryStoreElement) ||
		slices.ContainsFunc(listAncestors(p), func(dir string) bool { return w.isGitDirectory(ctx, dir) })
}

// gitDirectoryEntries are the entries by which git recognizes a git directory.
var gitDirectoryEntries = []string{"HEAD", "objects", "refs"}

// isGitDirectory reports whether dir contains all of gitDirectoryEntries.
func (w *Workspace) isGitDirectory(ctx context.Context, dir string) bool {
	isGit, _ := memoize(ctx, dir, func() (bool, error) {
		return !slices.ContainsFunc(gitDirectoryEntries, func(name string) bool {
			_, err := w.storage.lstat(ctx, filepath.Join(dir, name))
			return err != nil
		}), nil
	})
	return isGit
}

// New names

var (
	variablePrefixPattern = compileLazily(`^(\$[A-Z_]{2,}|\$\{\w+\}|%\w+%)/`)
	homeVariablePattern   = compileLazily(`^(\$HOME|\$\{HOME\}|%USERPROFILE%)/`)
)

// checkNewName refuses to create requestedPath if it is probably not meant literally:
// it has markup (see stripPathMarkup), an unexpanded variable, a URL scheme, a control
// character, or a drive letter outside Windows. A leading "./" disables the check.
func (w *Workspace) checkNewName(ctx context.Context, requestedPath string) error {
	hasSpecialCharacter := strings.ContainsAny(requestedPath, "@:\"'`‘’“”\\$%# ") || strings.ContainsFunc(requestedPath, unicode.IsControl)
	if !hasSpecialCharacter || strings.HasPrefix(requestedPath, "./") {
		return nil
	}
	literal, stripped := filepath.ToSlash(requestedPath), stripPathMarkup(requestedPath)
	if scope, _, hasDirectory := strings.Cut(literal, "/"); hasDirectory && literal == "@"+stripped && w.isNPMScope(ctx, scope) {
		return nil
	}
	resolved, err := w.resolvePath(ctx, stripped)
	hasMarkup := stripped != literal
	isOutside := hasMarkup && (resolved.isOutside || errors.Is(err, ErrOutside))
	hasForeignDrive := runtime.GOOS != "windows" && hasDrivePrefix(stripped)
	isNotPath := variablePrefixPattern().MatchString(stripped) || strings.Contains(stripped, "://") || strings.ContainsFunc(stripped, unicode.IsControl)

	const advice = "To create a file with exactly that name, begin the path with ./"
	switch {
	case isOutside || hasForeignDrive || isNotPath:
		return errorf(ErrInvalid, "not a path in this workspace. Use a path relative to its root, such as %s. "+advice, formatShortPath(path.Base(stripped)))
	case hasMarkup:
		return errorf(ErrInvalid, "not a plain path. You probably mean %s. "+advice, formatShortPath(stripped))
	}
	return nil
}

// isNPMScope reports whether name, which begins with "@", is more likely the directory
// of an npm scope than an @-mention of the directory name[1:].
func (w *Workspace) isNPMScope(ctx context.Context, name string) bool {
	if name == "@types" || w.isReadable(ctx, name) {
		return true
	}
	commonDirectories := []string{"src", "lib", "cmd", "pkg", "internal", "docs", "test", "tests"}
	return !slices.Contains(commonDirectories, name[1:]) && !w.isReadable(ctx, name[1:])
}

// The functions below suggest existing paths for one that does not exist. Suggestions appear
// only in error messages: a call is never redirected to another path.

const maxPathSuggestions = 3

// describePathError is like the function describePathError, but adds suggestions if
// err is fs.ErrNotExist.
func (w *Workspace) describePathError(ctx context.Context, requestedPath string, err error) error {
	var suggestions []string
	if errors.Is(err, fs.ErrNotExist) {
		for _, suggestion := range w.suggestPaths(ctx, requestedPath) {
			suggestions = append(suggestions, formatShortPath(suggestion))
		}
	}
	if suggestions == nil {
		return describePathError(requestedPath, err)
	}
	return errorf(err, "%s: no such file or directory. Perhaps you mean %s", formatShortPath(requestedPath), strings.Join(suggestions, " or "))
}

// suggestPaths returns up to maxPathSuggestions readable paths that resemble
// requestedPath, best first. It uses the first of these strategies that finds any:
//
//  1. requestedPath without its markup
//  2. a similar name, or another extension, in the same or a similar directory
//  3. the same name in any directory, on disk only
func (w *Workspace) suggestPaths(ctx context.Context, requestedPath string) (suggestions []string) {
	addCandidate := func(path string) {
		if len(suggestions) < maxPathSuggestions && path != requestedPath && !slices.Contains(suggestions, path) && w.isReadable(ctx, path) {
			suggestions = append(suggestions, path)
		}
	}
	stripped := stripPathMarkup(requestedPath)
	addCandidate(stripped)
	if len(suggestions) > 0 || len(stripped) > maxPathLength {
		return suggestions
	}
	dir, name := path.Split(strings.TrimRight(stripped, "/"))
	directories := w.findSimilarDirectories(ctx, dir, 0)
	for _, isMatch := range []func(a, b string) bool{isSimilarName, hasSimilarStem} {
		for _, parent := range directories {
			for _, entry := range w.listEntryNames(ctx, parent) {
				if isMatch(name, entry) {
					addCandidate(parent + entry)
				}
			}
		}
	}
	// The package-level functions have no root, and the working directory may be any tree.
	// An FS may be remote, where a search costs a round trip for each directory.
	if len(suggestions) == 0 && !w.packageLevel && w.opts.FS == nil {
		for _, candidate := range w.findFilesByName(ctx, name, dir) {
			addCandidate(candidate)
		}
	}
	return suggestions
}

// findSimilarDirectories returns dir if it is readable, and otherwise the paths whose
// elements are similar to those of dir. dir and each result end in a slash or are "".
// depth is the recursion depth.
func (w *Workspace) findSimilarDirectories(ctx context.Context, dir string, depth int) (similar []string) {
	const maxDepth = 8
	if dir == "" || w.isReadable(ctx, dir) {
		return []string{dir}
	}
	requestedParent, name := path.Split(strings.TrimRight(dir, "/"))
	if name == "" || depth == maxDepth {
		return nil
	}
	for _, parent := range w.findSimilarDirectories(ctx, requestedParent, depth+1) {
		for _, entry := range w.listEntryNames(ctx, parent) {
			if len(similar) < maxPathSuggestions && isSimilarName(name, entry) {
				similar = append(similar, parent+entry+"/")
			}
		}
	}
	return similar
}

// listEntryNames returns the names in dir, which ends in a slash or is "". It returns
// nil on any error.
func (w *Workspace) listEntryNames(ctx context.Context, dir string) []string {
	p, ok := w.probePath(ctx, dir+".")
	if !ok || ctx.Err() != nil {
		return nil
	}
	names, _, _ := w.listDirectory(ctx, p)
	for i := range names {
		names[i] = strings.TrimSuffix(names[i], "/")
	}
	return names
}

// findFilesByName returns the files called name, in any case, among the first maxFiles
// that a search visits. They are sorted by the length of the suffix that their
// directory shares with dir, longest first.
func (w *Workspace) findFilesByName(ctx context.Context, name, dir string) (paths []string) {
	const maxFiles = 50_000
	if name == "" || name == "." {
		return nil // if the root is missing, Grep would recurse here through describePathError
	}
	result, err := w.Grep(ctx, "", GrepOptions{NamesOnly: true, Limit: maxFiles})
	if err != nil {
		return nil
	}
	for _, file := range result.Files {
		if strings.EqualFold(path.Base(file.Path), name) {
			paths = append(paths, file.Path)
		}
	}
	suffixLength := func(file string) (n int) {
		parent := path.Dir(file) + "/"
		for n < min(len(dir), len(parent)) && dir[len(dir)-1-n] == parent[len(parent)-1-n] {
			n++
		}
		return n
	}
	slices.SortStableFunc(paths, func(a, b string) int { return suffixLength(b) - suffixLength(a) })
	return paths
}

// isSimilarName reports whether a and b are equal after foldFileName, or are equal
// ignoring case when each non-ASCII character matches any one character.
func isSimilarName(a, b string) bool {
	return foldFileName(a) == foldFileName(b) || slices.EqualFunc([]rune(a), []rune(b), func(x, y rune) bool {
		return max(x, y) >= utf8.RuneSelf || unicode.ToLower(x) == unicode.ToLower(y)
	})
}

// hasSimilarStem reports whether a and b, without their extensions, are equal and
// non-empty after foldFileName.
func hasSimilarStem(a, b string) bool {
	foldStem := func(name string) string { return foldFileName(strings.TrimSuffix(name, path.Ext(name))) }
	return foldStem(a) != "" && foldStem(a) == foldStem(b)
}

// foldFileName returns name in lower case, without spaces, non-ASCII characters, and
// letters followed by a combining mark. The NFC and NFD forms of an accented name
// therefore give the same result.
func foldFileName(name string) string {
	var folded []byte
	afterLetter := false
	for _, r := range name {
		switch {
		case unicode.IsMark(r) && afterLetter:
			folded = folded[:len(folded)-1]
		case r < utf8.RuneSelf && !unicode.IsSpace(r):
			folded = append(folded, byte(unicode.ToLower(r)))
		}
		afterLetter = r < utf8.RuneSelf && unicode.IsLetter(r)
	}
	return string(folded)
}

// lineSuffixPattern matches a trailing :12, :12-15, :12:3, #L12 or #L12-L15.
var lineSuffixPattern = compileLazily(`(:\d+([-:]\d+)?|#L\d+(-L?\d+)?)$`)

// stripPathMarkup removes what chat clients, editors and shells add to a path: spaces,
// quotes, a leading "@", a file:// scheme and a line number. It also converts
// backslashes to slashes, and a home directory variable to "~".
func stripPathMarkup(path string) string {
	path = strings.TrimSpace(path)
	for len(path) > 2 && path[0] == path[len(path)-1] && strings.ContainsRune("\"'`", rune(path[0])) {
		path = path[1 : len(path)-1]
	}
	path = strings.Trim(strings.TrimPrefix(path, "@"), "\"`‘’“”")
	if rest, ok := strings.CutPrefix(path, "file://"); ok {
		path = strings.TrimPrefix(rest, "localhost")
		if decoded, err := url.PathUnescape(path); err == nil {
			path = decoded
		}
		if runtime.GOOS == "windows" && len(path) > 2 && path[2] == ':' {
			path = path[1:] // from /C:/name
		}
	}
	path = homeVariablePattern().ReplaceAllString(strings.ReplaceAll(path, `\`, "/"), "~/")
	return lineSuffixPattern().ReplaceAllString(path, "")
}
