find_program(SPIN spin REQUIRED)

# Has spin search all states of src/shm/models/MODEL.pml, and expects `verdict` in what it prints.
function(add_spin_test name model verdict)
  # Spin writes and compiles its verifier in the working directory, under a fixed name.
  set(directory ${CMAKE_CURRENT_BINARY_DIR}/${model}.${name})
  file(MAKE_DIRECTORY ${directory})
  add_test(NAME model.${model}.${name} WORKING_DIRECTORY ${directory}
           COMMAND ${SPIN} ${ARGN} -run -O0 -DSAFETY -n -w21
                   ${PROJECT_SOURCE_DIR}/src/shm/models/${model}.pml)
  set_tests_properties(model.${model}.${name} PROPERTIES
    PASS_REGULAR_EXPRESSION "${verdict}"
    FAIL_REGULAR_EXPRESSION "max search depth too small;out of memory;VECTORSZ"
    TIMEOUT 120)
endfunction()

# add_model(MODEL FLAW...): the model must hold, and must fail with each of the macros defined.
function(add_model model)
  add_spin_test(holds ${model} "errors: 0")
  foreach(flaw IN LISTS ARGN)
    string(TOLOWER fails_with_${flaw} name)
    add_spin_test(${name} ${model} "pan:1: assertion violated" -D${flaw})
  endforeach()
endfunction()

add_model(wake_receiver NO_FENCE_IN_COOL NO_RECHECK_BEFORE_SLEEP)
add_model(wake_sender NO_FENCE_IN_COOL NO_FENCE_BEFORE_CALL NO_RECHECK_AFTER_MOOD)
add_model(deregistration NO_FENCE_AFTER_WITHDRAWAL NO_RECHECK_BEHIND_FLAG NO_FENCE_BEFORE_LEAVING
          NO_EPOCH_IN_EVICTION)
