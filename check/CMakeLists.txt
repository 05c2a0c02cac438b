opdiff_folder(check
  SOURCES calibrated.cpp compare.cpp describe.cpp formula.cpp guards.cpp history.cpp invariance.cpp
          judge.cpp locate.cpp non_finite.cpp operators.cpp outputs.cpp own.cpp reading.cpp
          request.cpp run.cpp section.cpp units.cpp verify.cpp diagnose/advice.cpp
          diagnose/arithmetic.cpp diagnose/causes.cpp diagnose/conventions.cpp diagnose/diagnose.cpp
          diagnose/evidence.cpp diagnose/illustrate.cpp diagnose/pattern.cpp diagnose/shrink.cpp
          diagnose/trigger.cpp
  ABOVE fixtures targets
  USES opdiff_eigen)
