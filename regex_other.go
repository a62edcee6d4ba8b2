//go:build !amd64 || purego

package hashline

func (k *pairKernel) findCandidate(s string) int  { return k.findCandidateGeneric(s) }
func (k *teddyKernel) findCandidate(s string) int { return k.findCandidateGeneric(s) }
