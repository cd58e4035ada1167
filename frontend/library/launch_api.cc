#include "frontend/api/launch_api.h"

#include "frontend/library/process.h"
#include "frontend/record/tape.h"
#include "frontend/session/session.h"

void tarry_get_launch_metrics(tarry_launch_metrics* metrics) {
  const tarry::frontend::Session session;
  *metrics =
      tarry::frontend::ThisProcess().executor.early_launcher().counters();
}

void tarry_set_differentiation(tarry_differentiation differentiation) {
  tarry::frontend::SetDifferentiation(differentiation);
}
