# All that it takes to build opdiff without root. See docs/installing.md.
name: opdiff
channels:
  - conda-forge
  - nodefaults
dependencies:
  - c-compiler
  - cxx-compiler
  - cmake >=3.25
  - ninja
  - benchmark
  - cli11
  - cpp-httplib
  - eigen
  - fmt
  - hdf5
  - libarchive
  - libhwy
  - libiconv
  - liblzf
  - libutf8proc
  - nlohmann_json
  - onednn
  - openssl
  - pugixml
  - tbb-devel
  - tomlplusplus
  - xxhash
  - python >=3.10
  - pip
  # For the tests.
  - gtest
  - mpfr
