from unbraid.jit import compile_kernel


def test_compile_kernel_works_without_cache_directory():
    namespace = {}
    exec("def double(x): return 2 * x", namespace)  # no source file, so no cache directory
    kernel = compile_kernel()(namespace["double"])
    assert kernel(4) == 8 and kernel.signatures
