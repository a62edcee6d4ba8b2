//go:build !purego

#include "go_asm.h"
#include "textflag.h"

// func findPairAVX2(k *pairKernel, s string) (offset int, found bool)
TEXT ·findPairAVX2(SB), NOSPLIT, $0-33
	MOVQ k+0(FP), DX
	MOVQ s_base+8(FP), SI
	MOVQ s_len+16(FP), CX
	MOVQ pairKernel_offsets+0(DX), R8
	MOVQ pairKernel_offsets+8(DX), R9
	MOVQ R8, BX
	CMPQ R9, BX
	CMOVQGT R9, BX
	SUBQ BX, CX
	SUBQ $32, CX // the last offset at which a full block starts
	ADDQ SI, R8
	ADDQ SI, R9
	VPBROADCASTB pairKernel_expected+0(DX), Y0
	VPBROADCASTB pairKernel_expected+1(DX), Y1
	VPBROADCASTB pairKernel_caseMasks+0(DX), Y2
	VPBROADCASTB pairKernel_caseMasks+1(DX), Y3
	XORL AX, AX
	XORL BX, BX
	JMP  check

	PCALIGN $32
block:
	VPOR      (R8)(AX*1), Y2, Y4
	VPOR      (R9)(AX*1), Y3, Y5
	VPCMPEQB  Y4, Y0, Y4
	VPCMPEQB  Y5, Y1, Y5
	VPAND     Y4, Y5, Y4
	VPMOVMSKB Y4, BX
	TESTL     BX, BX
	JNZ       found
	ADDQ      $32, AX

check:
	CMPQ AX, CX
	JLE  block
	JMP  done

found:
	BSFL BX, DX
	ADDQ DX, AX

done:
	VZEROUPPER
	MOVQ  AX, offset+24(FP)
	TESTL BX, BX
	SETNE found+32(FP)
	RET

// MATCH_BUCKETS sets out to the bucket masks of 32 input bytes, for window position i.
// low and high are the nibble tables of that position, and Y6 is 0x0F in each byte.
#define MATCH_BUCKETS(i, low, high, out) \
	VMOVDQU i(SI)(AX*1), out \
	VPSRLW  $4, out, Y9      \
	VPAND   Y6, out, out     \
	VPAND   Y6, Y9, Y9       \
	VPSHUFB out, low, out    \
	VPSHUFB Y9, high, Y9     \
	VPAND   Y9, out, out

// func findTeddyAVX2(k *teddyKernel, s string) (offset int, found bool)
TEXT ·findTeddyAVX2(SB), NOSPLIT, $0-33
	MOVQ k+0(FP), DX
	MOVQ s_base+8(FP), SI
	MOVQ s_len+16(FP), CX
	SUBQ $34, CX // the last offset at which a full block starts
	VBROADCASTI128 teddyKernel_lowNibbleMasks+0(DX), Y0
	VBROADCASTI128 teddyKernel_lowNibbleMasks+16(DX), Y1
	VBROADCASTI128 teddyKernel_lowNibbleMasks+32(DX), Y2
	VBROADCASTI128 teddyKernel_highNibbleMasks+0(DX), Y3
	VBROADCASTI128 teddyKernel_highNibbleMasks+16(DX), Y4
	VBROADCASTI128 teddyKernel_highNibbleMasks+32(DX), Y5
	MOVL $15, AX
	VMOVD AX, X6
	VPBROADCASTB X6, Y6
	VPXOR Y10, Y10, Y10
	XORL AX, AX
	XORL BX, BX
	JMP  check

	PCALIGN $32
block:
	MATCH_BUCKETS(0, Y0, Y3, Y7)
	MATCH_BUCKETS(1, Y1, Y4, Y8)
	VPAND     Y8, Y7, Y7
	MATCH_BUCKETS(2, Y2, Y5, Y8)
	VPAND     Y8, Y7, Y7
	VPCMPEQB  Y10, Y7, Y7
	VPMOVMSKB Y7, BX
	XORL      $-1, BX
	JNZ       found
	ADDQ      $32, AX

check:
	CMPQ AX, CX
	JLE  block
	JMP  done

found:
	BSFL BX, DX
	ADDQ DX, AX

done:
	VZEROUPPER
	MOVQ  AX, offset+24(FP)
	TESTL BX, BX
	SETNE found+32(FP)
	RET

// func detectAVX2() bool
TEXT ·detectAVX2(SB), NOSPLIT, $0-1
	MOVB $0, ret+0(FP)
	MOVL $1, AX
	CPUID
	ANDL $(3<<27), CX // OSXSAVE and AVX, which imply that leaf 7 exists
	CMPL CX, $(3<<27)
	JNE  done
	XORL CX, CX
	XGETBV
	ANDL $6, AX       // the operating system saves the XMM and YMM registers
	CMPL AX, $6
	JNE  done
	MOVL $7, AX
	XORL CX, CX
	CPUID
	BTL  $5, BX
	SETCS ret+0(FP)

done:
	RET
