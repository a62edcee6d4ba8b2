package hashline

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
)

// This file parses and matches globs, expands their braces, and combines them into
// the filter of a search. A path is passed as a slice of its components.

// A glob matches paths as git's patterns do: byte by byte, with *, ? and [class]
// inside a component, and ** for any number of components. Matching takes
// O(pattern size × path size) time.
type glob []globComponent

// A globComponent is the part of a glob between two slashes.
type globComponent struct {
	pattern    string // well-formed; see parseGlobToken
	mode       bracketMode
	ignoreCase bool // pattern is in lower case
}

// A bracketMode selects the meaning of [id] in a glob.
type bracketMode int

const (
	bracketsAsClass          bracketMode = iota // as in git
	bracketsAsClassOrLiteral                    // web frameworks use brackets in file names
)

func (c globComponent) isAllStars() bool {
	return c.pattern != "" && strings.Trim(c.pattern, "*") == ""
}

// isGlobstar reports whether c is **. As in git, more stars mean the same.
func (c globComponent) isGlobstar() bool { return len(c.pattern) > 1 && c.isAllStars() }

// Parsing.

// parseGlob parses pattern, from which the caller has removed any trailing slash.
// A pattern without a slash matches at any depth.
func parseGlob(pattern string, mode bracketMode) (glob, error) {
	var g glob
	start := 0 // of the current component
	switch {
	case !strings.Contains(pattern, "/"):
		g = glob{{pattern: "**"}}
	case pattern[0] == '/':
		start = 1
	}
	for offset := start; offset < len(pattern); {
		token, err := parseGlobToken(pattern[offset:])
		if err != nil {
			return nil, fmt.Errorf("%v at offset %d", err, offset)
		}
		if token == "/" || token == `\/` {
			g = append(g, globComponent{pattern: pattern[start:offset], mode: mode})
			start = offset + len(token)
		}
		offset += len(token)
	}
	g = append(g, globComponent{pattern: pattern[start:], mode: mode})
	if g[len(g)-1].isGlobstar() { // dir/** matches the contents of dir, but not dir itself
		g = append(g, globComponent{pattern: "*"})
	}
	return g, nil
}

// parseGlobToken returns the class, escape or byte at the start of s. If that is
// malformed, it returns the first byte and an error.
func parseGlobToken(s string) (token string, err error) {
	switch {
	case s[0] == '[':
		size, _, err := matchGlobClass(s, 0)
		return s[:max(size, 1)], err
	case s == `\`:
		return s, errors.New("trailing backslash")
	case s[0] == '\\':
		return s[:2], nil
	}
	return s[:1], nil
}

// posixClassRanges maps each POSIX class to the first and last byte of its ranges.
var posixClassRanges = map[string]string{
	"alnum": "09AZaz", "alpha": "AZaz", "blank": "\t\t  ", "cntrl": "\x00\x1f\x7f\x7f",
	"digit": "09", "graph": "!~", "lower": "az", "print": " ~",
	"punct": "!/:@[`{~", "space": "\t\n\r\r  ", "upper": "AZ", "xdigit": "09AFaf",
}

// matchGlobClass parses the [class] at the start of s. It returns its size in bytes,
// and reports whether it matches c.
func matchGlobClass(s string, c byte) (size int, matched bool, err error) {
	negated := hasAnyPrefix(s, "[!", "[^")
	members := s[1:]
	if negated {
		members = s[2:]
	}
	for rest := members; rest != ""; {
		if rest[0] == ']' && len(rest) < len(members) { // a leading ] is a member
			return len(s) - len(rest) + 1, matched != negated, nil
		}
		if name, ok := parsePOSIXClassName(rest); ok {
			ranges, known := posixClassRanges[name]
			if !known {
				return 0, false, fmt.Errorf("unknown character class %q", name)
			}
			for ; ranges != ""; ranges = ranges[2:] {
				matched = matched || ranges[0] <= c && c <= ranges[1]
			}
			rest = rest[len("[:")+len(name)+len(":]"):]
			continue
		}
		var low, high byte
		low, rest = cutGlobByte(rest)
		if len(rest) > 1 && rest[0] == '-' && rest[1] != ']' {
			high, rest = cutGlobByte(rest[1:])
		}
		matched = matched || low <= c && c <= max(low, high)
	}
	return 0, false, errors.New("unclosed [")
}

// cutGlobByte returns the first byte of s, which may be escaped, and the rest of s.
func cutGlobByte(s string) (c byte, rest string) {
	if s[0] == '\\' && len(s) > 1 {
		s = s[1:]
	}
	return s[0], s[1:]
}

// parsePOSIXClassName returns the name in the [:name:] at the start of s. It reads
// at most 32 bytes, which keeps matchGlobClass linear.
func parsePOSIXClassName(s string) (name string, ok bool) {
	if !strings.HasPrefix(s, "[:") {
		return "", false
	}
	inner, _, closed := strings.Cut(s[2:min(32, len(s))], "]")
	name, ok = strings.CutSuffix(inner, ":")
	return name, ok && closed
}

// escapeGlob returns a pattern that matches only its argument.
var escapeGlob = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`, `{`, `\{`, `}`, `\}`, `,`, `\,`).Replace

// splitSlashPath returns the non-empty components of a slash-separated path.
func splitSlashPath(path string) []string {
	return strings.FieldsFunc(path, func(r rune) bool { return r == '/' })
}

// Matching.

// matches reports whether g matches the path with components, which must not be empty.
func (g glob) matches(components []string) bool {
	if !g[len(g)-1].matches(components[len(components)-1]) { // never a globstar; see parseGlob
		return false
	}
	isGlobstar := func(p int) bool { return g[p].isGlobstar() }
	return matchWildcards(len(g)-1, len(components)-1, isGlobstar, func(p, i int) (int, int, bool) {
		return 1, 1, g[p].matches(components[i])
	})
}

// matches reports whether c matches name, with its brackets as classes or, if c.mode
// allows it, with all of them as literal text.
func (c globComponent) matches(name string) bool {
	if c.ignoreCase {
		name = strings.ToLower(name)
	}
	hasLiteralBrackets := c.mode == bracketsAsClassOrLiteral && strings.Contains(c.pattern, "[")
	return matchGlobName(c.pattern, name, false) || hasLiteralBrackets && matchGlobName(c.pattern, name, true)
}

func matchGlobName(pattern, name string, literalBrackets bool) bool {
	isStar := func(p int) bool { return pattern[p] == '*' }
	return matchWildcards(len(pattern), len(name), isStar, func(p, i int) (int, int, bool) {
		switch pattern[p] {
		case '\\':
			return 2, 1, pattern[p+1] == name[i]
		case '[':
			size, matched, _ := matchGlobClass(pattern[p:], name[i])
			if literalBrackets {
				return size, size, strings.HasPrefix(name[i:], pattern[p:p+size])
			}
			return size, 1, matched
		}
		return 1, 1, pattern[p] == '?' || pattern[p] == name[i]
	})
}

// matchWildcards reports whether a pattern of patternLen elements matches an input
// of inputLen elements. isStar(p) reports whether pattern element p matches any
// sequence. matchToken(p, i) matches any other token at p with the input at i, and
// returns the number of elements that it consumes of each.
//
// This is greedy matching that backtracks only to the latest star, since extending
// an earlier star cannot help. It takes O(patternLen × inputLen) time.
func matchWildcards(patternLen, inputLen int, isStar func(p int) bool, matchToken func(p, i int) (tokenSize, inputSize int, ok bool)) bool {
	p, i := 0, 0
	star, starEnd := -1, 0 // the latest star, and the end of the input that it consumes
	for p < patternLen || i < inputLen {
		if p < patternLen && isStar(p) {
			star, starEnd = p, i
			p++
			continue
		}
		if p < patternLen && i < inputLen {
			if tokenSize, inputSize, ok := matchToken(p, i); ok {
				p, i = p+tokenSize, i+inputSize
				continue
			}
		}
		if star < 0 || i == inputLen {
			return false
		}
		starEnd++
		p, i = star+1, starEnd
	}
	return true
}

// relativeTo returns the suffixes of g that match, relative to the directory dir,
// the paths under dir that g matches. It simulates g as an NFA over dir.
func (g glob) relativeTo(dir []string) []glob {
	reachable := make([]bool, len(g)) // reachable[p]: g[p:] can match the rest of the path
	reachable[0] = true
	for _, name := range dir {
		next := make([]bool, len(g))
		for p := range len(g) - 1 {
			switch {
			case reachable[p] && g[p].isGlobstar():
				next[p] = true
				reachable[p+1] = true // ** also matches zero components
			case reachable[p] && g[p].matches(name):
				next[p+1] = true
			}
		}
		reachable = next
	}
	var suffixes []glob
	for p := range g {
		if reachable[p] {
			suffixes = append(suffixes, g[p:])
		}
	}
	return suffixes
}

// hasLiteralPrefix reports whether g starts with the components of prefix, without
// wildcards.
func (g glob) hasLiteralPrefix(prefix []string) bool {
	return len(g) >= len(prefix) && slices.EqualFunc(g[:len(prefix)], prefix, func(c globComponent, name string) bool {
		literal, ok := c.asLiteral()
		return ok && (literal == name || c.ignoreCase && strings.EqualFold(literal, name))
	})
}

// asLiteral returns the name that c matches with its brackets as literal text. ok is
// false if c has another wildcard.
func (c globComponent) asLiteral() (name string, ok bool) {
	var literal strings.Builder
	for rest := c.pattern; rest != ""; {
		token, _ := parseGlobToken(rest)
		if token == "*" || token == "?" {
			return "", false
		}
		literal.WriteString(strings.TrimPrefix(token, `\`))
		rest = rest[len(token):]
	}
	return literal.String(), true
}

// Brace expansion.

const (
	maxGlobSize         = 4096
	maxGlobAlternatives = 1024
)

var errTooManyAlternatives = fmt.Errorf("more than %d alternatives", maxGlobAlternatives)

// expandBraces returns the alternatives of pattern: a{b,c} expands to ac and ab.
// Braces can be nested.
func expandBraces(pattern string) ([]string, error) {
	if len(pattern) > maxGlobSize {
		return nil, fmt.Errorf("longer than %d bytes", maxGlobSize)
	}
	var expanded []string
	for stack := []string{pattern}; len(stack) > 0; {
		s := stack[len(stack)-1]
		stack = stack[:len(stack)-1]
		start := indexGlobDelimiter(s, '{')
		if start < 0 {
			expanded = append(expanded, s)
			continue
		}
		prefix, rest := s[:start], s[start+1:]
		end := indexGlobDelimiter(rest, '}')
		if end < 0 {
			return nil, fmt.Errorf("unclosed { at offset %d", start)
		}
		for _, item := range splitGlobList(rest[:end]) {
			stack = append(stack, prefix+item+rest[end+1:])
		}
		if len(expanded)+len(stack) > maxGlobAlternatives {
			return nil, errTooManyAlternatives
		}
	}
	return expanded, nil
}

// indexGlobDelimiter returns the offset of the first delimiter in pattern that is
// outside braces, classes and escapes, or -1.
func indexGlobDelimiter(pattern string, delimiter byte) int {
	for offset, depth := 0, 0; offset < len(pattern); {
		switch c := pattern[offset]; {
		case c == delimiter && depth == 0:
			return offset
		case c == '{':
			depth++
		case c == '}' && depth > 0:
			depth--
		}
		token, _ := parseGlobToken(pattern[offset:]) // parseGlob reports the error
		offset += len(token)
	}
	return -1
}

// splitGlobList splits list at the commas outside braces and classes.
func splitGlobList(list string) (items []string) {
	for len(list) <= maxGlobSize { // expandBraces rejects a longer one
		comma := indexGlobDelimiter(list, ',')
		if comma < 0 {
			break
		}
		items, list = append(items, list[:comma]), list[comma+1:]
	}
	return append(items, list)
}

// splitAtSpaces splits list at each space that is outside braces and classes, and seems to end
// a glob. Any other space is part of a name, as in "my docs/*.md" or "* copy.txt".
func splitAtSpaces(list string) (items []string) {
	for offset := 0; ; {
		space := indexGlobDelimiter(list[offset:], ' ')
		if space < 0 || len(list) > maxGlobSize { // expandBraces rejects a longer one
			return append(items, list)
		}
		offset += space + 1
		before, after := list[:offset-1], strings.TrimLeft(list[offset:], " ")
		nextWord, _, _ := strings.Cut(after, " ")
		endsInExtension := path.Ext(before) != "" && !strings.Contains(path.Ext(before), " ")
		isBetweenWildcards := strings.HasSuffix(before, "*") && (strings.HasPrefix(after, "*") || strings.Contains(nextWord, "/"))
		if endsInExtension || isBetweenWildcards || strings.HasSuffix(before, "/") || strings.HasSuffix(before, "**") || strings.HasPrefix(after, "!") {
			items, list, offset = append(items, before), after, 0
		}
	}
}

// Filters.

// A globFilter is the parsed form of GrepOptions.Glob. A nil filter matches every path.
type globFilter struct {
	include []glob // if not empty, a file must match one
	exclude []glob
	next    *globFilter // a path must match this filter too
}

// parseGlobFilter parses pattern, a list of globs that are separated by commas or
// spaces. A ! negates the glob that it precedes. It returns nil for an empty pattern.
func parseGlobFilter(pattern string) (*globFilter, error) {
	if pattern == "" {
		return nil, nil
	}
	f := &globFilter{}
	err := f.addPattern(pattern) // as one glob too, since a file name can contain a comma or a space
	for _, list := range splitGlobList(pattern) {
		if err != nil {
			break
		}
		for _, item := range splitAtSpaces(strings.TrimSpace(list)) {
			if item != "" && item != pattern {
				err = cmp.Or(err, f.addPattern(item))
			}
		}
	}
	if err != nil {
		return nil, invalidf("invalid glob %.80q: %v. To match a special character literally, escape it with a backslash", pattern, err)
	}
	return f, nil
}

// addPattern adds the alternatives of pattern to f.include, or to f.exclude if
// it starts with !. A trailing slash selects the contents of a directory.
func (f *globFilter) addPattern(pattern string) error {
	pattern, negated := strings.CutPrefix(pattern, "!")
	alternatives, err := expandBraces(pattern)
	if err != nil {
		return err
	}
	for _, alternative := range alternatives {
		if strings.HasPrefix(alternative, "./") {
			alternative = alternative[1:]
		}
		if dir, isDir := strings.CutSuffix(alternative, "/"); isDir {
			alternative += "**"
			if !strings.Contains(dir, "/") {
				alternative = "**/" + alternative
			}
		}
		g, err := parseGlob(alternative, bracketsAsClassOrLiteral)
		if err != nil {
			return err
		}
		if negated {
			f.exclude = append(f.exclude, g)
		} else {
			f.include = append(f.include, g)
		}
	}
	if len(f.include)+len(f.exclude) > 2*maxGlobAlternatives { // parseGlobFilter adds a list twice
		return errTooManyAlternatives
	}
	return nil
}

// matches reports whether to search the file with the path components or, if isDir
// is set, whether to descend into that directory.
func (f *globFilter) matches(components []string, isDir bool) bool {
	matchesPath := func(g glob) bool { return g.matches(components) }
	includesPath := matchesPath
	if isDir {
		includesPath = func(g glob) bool { return g[0].isGlobstar() || len(g.relativeTo(components)) > 0 }
	}
	for ; f != nil; f = f.next {
		included := len(f.include) == 0 || slices.ContainsFunc(f.include, includesPath)
		if !included || slices.ContainsFunc(f.exclude, matchesPath) {
			return false
		}
	}
	return true
}

// namesDirectory reports whether the literal prefix of one of f's globs includes the
// directory with the path components.
func (f *globFilter) namesDirectory(components []string) bool {
	hasPrefix := func(g glob) bool { return len(g) > len(components) && g.hasLiteralPrefix(components) }
	return f != nil && (slices.ContainsFunc(f.include, hasPrefix) || f.next.namesDirectory(components))
}

// foldCase makes f case-insensitive.
func (f *globFilter) foldCase() {
	for ; f != nil; f = f.next {
		for _, g := range slices.Concat(f.include, f.exclude) {
			for i := range g {
				g[i].pattern, g[i].ignoreCase = strings.ReplaceAll(strings.ToLower(g[i].pattern), "[:upper:]", "[:lower:]"), true
			}
		}
	}
}

// intersect returns the intersection of f and other. Either may be nil.
func (f *globFilter) intersect(other *globFilter) *globFilter {
	if f == nil {
		return other
	}
	return &globFilter{include: f.include, exclude: f.exclude, next: f.next.intersect(other)}
}

// relativeTo returns the filter for a search of dir, an absolute or relative
// slash-separated path. A glob that starts with the first component of dir is
// also interpreted as a path through dir: under src, src/*.go also means ./*.go,
// and under src/a, src/**/*.go also means **/*.go.
func (f *globFilter) relativeTo(dir string) *globFilter {
	dir = path.Clean(dir)
	components := splitSlashPath(dir)
	if f == nil || dir == "." || len(components) == 0 {
		return f
	}
	addRelativeGlobs := func(globs []glob) []glob {
		result := slices.Clone(globs)
		for _, g := range globs {
			if g.hasLiteralPrefix(components[:1]) {
				result = append(result, g.relativeTo(components)...)
			}
		}
		return result
	}
	return &globFilter{include: addRelativeGlobs(f.include), exclude: addRelativeGlobs(f.exclude), next: f.next.relativeTo(dir)}
}

// splitGlob splits a slash-separated path before its first component with glob
// syntax. Relative to dir, pattern matches the same files as path: src/*.go gives
// src and ./*.go. pattern is "" if path has no glob syntax, and dir is "." if the
// first component has.
func splitGlob(path string) (dir, pattern string) {
	firstSpecial := strings.IndexAny(path, "*?[{")
	if firstSpecial < 0 {
		return path, ""
	}
	slash := strings.LastIndexByte(path[:firstSpecial], '/')
	hasSlash := func(item string) bool { return strings.Contains(item, "/") }
	if slash < 0 || slices.ContainsFunc(slices.Concat(splitGlobList(path[slash+1:])[1:], splitAtSpaces(path[slash+1:])[1:]), hasSlash) {
		return ".", path // the items of a list can be in different directories
	}
	dir = path[:slash]
	isDrive := len(dir) == 2 && dir[1] == ':'
	if isDrive || dir == "" {
		dir += "/" // the file system root
	}
	return dir, "." + path[slash:]
}

// File types.

// parseTypeFilter returns the filter for typeNames, a comma-separated list of file types,
// or nil if that is empty. A type is a name in fileTypes or typeExtensions, or an
// extension with its dot.
func parseTypeFilter(typeNames string) (*globFilter, error) {
	var patterns []string
	for name := range strings.FieldsSeq(strings.ReplaceAll(typeNames, ",", " ")) {
		hasName := func(names string) bool { return slices.Contains(strings.Fields(names), strings.ToLower(name)) }
		switch i := slices.IndexFunc(fileTypes, func(t fileType) bool { return hasName(t.names) }); {
		case i >= 0:
			patterns = append(patterns, fileTypes[i].pattern)
		case hasName(typeExtensions):
			patterns = append(patterns, "*."+strings.ToLower(name))
		case hasAnyPrefix(name, ".", "*."):
			patterns = append(patterns, "*."+escapeGlob(strings.TrimLeft(name, "*.")))
		default:
			return nil, invalidf("unknown file type %.40q. Use a language, such as go or python, or a glob, such as *.ext", name)
		}
	}
	return parseGlobFilter(strings.Join(patterns, ","))
}

// typeExtensions has the extensions that are also the name of their file type.
const typeExtensions = `ada adoc astro awk bat bazel bzl cabal cc cfg cjs clj cljs conf cr cs csproj csv cts cu cue cxx d dart dhall
	diff ejs el elm erb erl ex exs f90 fish fs gd gleam glsl gn go gql gradle haml hbs hcl hh hpp hs htm idl ini ipynb j2 jinja jl
	json json5 jsonc jsonl jsx kt kts lean less liquid lisp lock log lua m mdx mjs mk ml mm mod mts nim nix odin org pas patch pl
	plist pm po prisma properties proto ps1 pug purs pyi pyx qml rb rkt rs rst s scm scss sol sv svelte svg swift tcl templ thrift
	tmpl toml tsv tsx twig txt v vb vhdl vim vue wgsl xaml zig zsh`

// A fileType has the space-separated names of a type, and the glob for its files.
type fileType struct{ names, pattern string }

// fileTypes has ripgrep's names for common languages. It omits a language whose
// name is its only extension.
var fileTypes = []fileType{
	{"asm assembly", "*.{asm,s,S}"},
	{"c", "*.{c,h,H}"},
	{"clojure", "*.{clj,cljc,cljs,cljx}"},
	{"cmake", "{*.cmake,CMakeLists.txt}"},
	{"config", "*.{cfg,conf,config,ini}"},
	{"cpp c++", "*.{cpp,cc,cxx,C,h,hpp,hh,hxx,H,inl}"},
	{"csharp c#", "*.cs"},
	{"css", "*.{css,scss}"},
	{"docker dockerfile", "*Dockerfile*"},
	{"elixir", "*.{ex,exs,eex,heex,leex}"},
	{"erlang", "*.{erl,hrl}"},
	{"fsharp f#", "*.{fs,fsi,fsx}"},
	{"golang", "*.go"},
	{"graphql", "*.{graphql,graphqls}"},
	{"groovy", "*.{groovy,gradle}"},
	{"h", "*.{h,hh,hpp}"},
	{"haskell", "*.{hs,lhs,hsc}"},
	{"html", "*.{html,htm,ejs}"},
	{"java", "*.{java,jsp,jspx,properties}"},
	{"js javascript", "*.{js,jsx,mjs,cjs,vue}"},
	{"julia", "*.jl"},
	{"kotlin", "*.{kt,kts}"},
	{"make makefile", "{[Mm]akefile,[Mm]akefile.*,GNUmakefile,*.mk,*.mak}"},
	{"md markdown", "*.{md,markdown,mdx,mdown,mkd}"},
	{"objc", "*.{m,h}"},
	{"ocaml", "*.{ml,mli,mll,mly}"},
	{"perl", "*.{pl,pm,perl,PL,t}"},
	{"php", "*.{php,php[3-8],phtml}"},
	{"protobuf", "*.proto"},
	{"ps powershell", "*.{ps1,psm1,psd1,ps1xml}"},
	{"py python", "*.{py,pyi}"},
	{"r", "*.{R,r,Rmd,rmd,Rnw,rnw}"},
	{"ruby", "{*.rb,*.rake,*.gemspec,Gemfile,Rakefile,config.ru}"},
	{"rust", "*.rs"},
	{"sass", "*.{sass,scss}"},
	{"scala", "*.{scala,sbt}"},
	{"sh shell bash", "{*.sh,*.bash,*.zsh,*.ksh,*.csh,.bashrc,.bash_profile,.profile,.zshrc}"},
	{"sql", "*.{sql,psql}"},
	{"tex latex", "*.{tex,ltx,sty,cls,bib}"},
	{"text", "*.txt"},
	{"tf terraform", "*.{tf,tfvars,tf.json}"},
	{"ts typescript", "*.{ts,tsx,mts,cts}"},
	{"xml", "*.{xml,xsd,xsl,xslt,dtd,xhtml}"},
	{"yaml yml", "*.{yaml,yml}"},
}
