"""The printed form of kernel IR, and the parser that the tests of passes read it with."""

from support.nests import assert_rewrites


def test_every_kind_of_statement_prints_as_it_was_parsed():
    nest = """
        t = local float32[4]
        s = shared int32[8]
        for tx in range(8):  # TIDx
          require tx < 7
          promise not(tx == 3) or tx % 2 < 1
          if tx // 2 < 3 and 1 <= tx:
            t[0], t[1] = exp(x[tx]) * 2.0, float32(s[tx])
          else:
            t[0] = x[tx * 4]  # 4 at once
          sync block
          t[0] = sum over TIDx, TIDy
        sync grid
    """
    assert_rewrites(lambda body: body, nest, nest)
