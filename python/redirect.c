/* An auditor for the dynamic loader (see rtld-audit(7)) that answers every search for RCCL with the drop-in beside it.
 * Unlike LD_PRELOAD, that also covers a dlopen by path, and wheels that have renamed their copy. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <string.h>

static char drop_in[PATH_MAX];

unsigned la_version(unsigned version) {
  Dl_info self;
  if (dladdr(drop_in, &self) == 0 || strrchr(self.dli_fname, '/') == NULL) return 0;
  const int folder = (int)(strrchr(self.dli_fname, '/') - self.dli_fname);
  snprintf(drop_in, sizeof drop_in, "%.*s/librccl.so.1", folder, self.dli_fname);
  return version < LAV_CURRENT ? version : LAV_CURRENT;
}

/* librccl.so*, or librccl-1a2b3c4d.so* as auditwheel names it, but no plug-in such as librccl-net.so. */
static int is_rccl(const char* file) {
  if (strncmp(file, "librccl", 7) != 0) return 0;
  const char* rest = file + 7;
  if (*rest == '-' && strspn(rest + 1, "0123456789abcdef") == 8) rest += 9;
  return strncmp(rest, ".so", 3) == 0;
}

char* la_objsearch(const char* name, uintptr_t* cookie, unsigned flag) {
  (void)cookie;
  const char* slash = strrchr(name, '/');
  return flag == LA_SER_ORIG && is_rccl(slash != NULL ? slash + 1 : name) ? drop_in : (char*)name;
}
