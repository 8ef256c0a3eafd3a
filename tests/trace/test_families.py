import pytest

from gpuprof.trace.families import classify_kernel, tensor_cores


@pytest.mark.parametrize(
    ("name", "expected", "cores"),
    [
        ("volta_sgemm_64x64_nt", "matrix product", "no"),
        ("ampere_fp16_s16816gemm_fp16_128x128_tn", "matrix product", "yes"),
        ("sm80_xmma_fprop_implicit_gemm_f32f32_tensor16x8x8_ffma", "convolution", "no"),
        ("void cutlass::Kernel<cutlass_tensorop_s1688dgrad_tf32>(Params)", "convolution", "yes"),
        ("void cudnn::bn_fw_tr_1C11_kernel_NCHW<float>(int)", "normalisation", "unknown"),
        ("void cudnn::ops::nchwToNhwcKernel<float>(int)", "layout change", "unknown"),
        ("void flash::flash_fwd_kernel<Traits>(Params)", "attention", "yes"),
        ("ncclDevKernel_AllReduce_Sum_f32_RING_LL(Args)", "communication", "unknown"),
        ("void at::native::reduce_kernel<512, conv_op>(int)", "reduction", "unknown"),
        ("void at::vectorized_elementwise_kernel<4, gemm_like>(int)", "elementwise", "unknown"),
        ("nvjet_tst_128x256_64x4_2x1_v_bz_coopA_TNT", "matrix product", "yes"),
        ("Cijk_Alik_Bljk_BBS_BH_MT256x224x64_MI16x16x1_SN", "matrix product", "yes"),
        ("igemm_fwd_gtcx3_nhwc_bf16_bx0_ex1_bt128x128x32", "convolution", "yes"),
        ("batched_transpose_32x32_half", "layout change", "unknown"),
        ("__amd_rocclr_copyBuffer.kd", "copy", "unknown"),
        ("triton_poi_fused_addmm_convolution_relu_3", "elementwise", "unknown"),
        ("triton_red_fused_native_layer_norm_0", "reduction", "unknown"),
        ("fused_moe_kernel", "matrix product", "unknown"),
        ("void deep_ep::intranode::dispatch<8, 768>(int4*)", "communication", "unknown"),
        ("void vllm::cross_device_reduce_1stage<half, 8>(RankData*)", "communication", "unknown"),
        ("multimem_all_reduce_kernel<c10::BFloat16, 16>", "communication", "unknown"),
        ("small_reduce_kernel", "reduction", "unknown"),
        ("convert_units(ncclComm*)", "other", "unknown"),
    ],
)
def test_family_and_tensor_cores(name, expected, cores):
    assert (classify_kernel(name), tensor_cores(name)) == (expected, cores)


@pytest.mark.parametrize(
    ("kernel", "operator", "expected"),
    [
        ("volta_sgemm_128x64_nn", "aten::cudnn_convolution", "convolution"),
        ("kernel_7", "aten::addmm", "matrix product"),
        ("void cudnn::ops::nchwToNhwcKernel<float>()", "aten::cudnn_convolution", "layout change"),
        ("volta_sgemm_128x64_nn", "my::custom", "matrix product"),
    ],
)
def test_the_operator_says_more_than_the_name(kernel, operator, expected):
    assert classify_kernel(kernel, operator) == expected


@pytest.mark.parametrize(
    ("kernel", "family"),
    [
        ("triton_tem_fused_zeros_1", "attention"),
        ("triton_tem_fused_addmm_relu_3", "matrix product"),
    ],
)
def test_a_template_without_a_product_is_flex_attention(kernel, family):
    assert classify_kernel(kernel) == family
