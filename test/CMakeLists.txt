easgd_program(easgd-tests
  SOURCES
    support/allocations.cpp support/checks.cpp support/kernel_table.cpp support/live_center.cpp
    support/sim_cluster.cpp support/small_net.cpp
    unit/config_test.cpp unit/data_test.cpp unit/exchange_test.cpp unit/kernel_test.cpp
    unit/membership_test.cpp unit/property_test.cpp unit/quadratic_test.cpp unit/storage_test.cpp
    unit/training_test.cpp unit/vectors_test.cpp
  USES easgd_ps easgd_worker easgd_reference
  DEPENDS Catch2::Catch2WithMain fmt::fmt nlohmann_json::nlohmann_json third_party::hwy
          third_party::rapidcheck third_party::zmq ZLIB::ZLIB ${CMAKE_DL_LIBS})
# Optimizing test code would triple its build time, and the work is done in the libraries.
target_compile_options(easgd-tests PRIVATE -O0)
target_compile_definitions(easgd-tests PRIVATE EASGD_TEST_DIR="${CMAKE_CURRENT_SOURCE_DIR}")

foreach(suite config data exchange kernels membership properties quadratic storage training vectors)
  # A recording with no cases must not pass.
  add_test(NAME ${suite} COMMAND_EXPAND_LISTS COMMAND easgd-tests "[${suite}]"
           "$<$<STREQUAL:${suite},vectors>:--warn;NoAssertions>")
  set_tests_properties(${suite} PROPERTIES LABELS ${suite} TIMEOUT 300
                       FAIL_REGULAR_EXPRESSION "No test cases matched|No tests ran")
endforeach()
set_tests_properties(properties PROPERTIES ENVIRONMENT "RC_PARAMS=seed=1 max_success=300")

find_program(PYTEST NAMES pytest-3 pytest)
foreach(suite bad_input by_hand fashion_mnist launcher plan resume stopping)
  add_test(NAME processes.${suite}
           COMMAND ${PYTEST} -q -rs -p no:cacheprovider processes/test_${suite}.py
           WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set_tests_properties(processes.${suite} PROPERTIES LABELS processes TIMEOUT 600
    ENVIRONMENT "EASGD_BIN=${CMAKE_RUNTIME_OUTPUT_DIRECTORY};PYTHONDONTWRITEBYTECODE=1"
    SKIP_REGULAR_EXPRESSION "SKIPPED" DISABLED $<NOT:$<BOOL:${PYTEST}>>)
endforeach()
