! Addresses for arrays of ELEMENT, with copies only of those that have gaps. A dummy argument that was declared
! contiguous would not do: gfortran then copies any pointer or assumed-shape array, even if it lies on the GPU.

    ! `copy` must have the target attribute, and last while the address is in use.
    type(c_ptr) function place_of(array, copy)
        ELEMENT, intent(in), target, optional :: array(..)
        ELEMENT, allocatable, intent(inout), target :: copy(:)
        place_of = c_null_ptr
        if (.not. present(array)) return
        place_of = address_of(array)
        if (rank(array) == 0 .or. .not. c_associated(place_of)) return
        if (is_contiguous(array)) return
        select rank (a => array)
        rank (1); copy = pack(a, .true.)
        rank (2); copy = pack(a, .true.)
        rank (3); copy = pack(a, .true.)
        rank (4); copy = pack(a, .true.)
        rank (5); copy = pack(a, .true.)
        rank (6); copy = pack(a, .true.)
        rank (7); copy = pack(a, .true.)
        rank (8); copy = pack(a, .true.)
        rank (9); copy = pack(a, .true.)
        rank (10); copy = pack(a, .true.)
        rank (11); copy = pack(a, .true.)
        rank (12); copy = pack(a, .true.)
        rank (13); copy = pack(a, .true.)
        rank (14); copy = pack(a, .true.)
        rank (15); copy = pack(a, .true.)
        end select
        place_of = c_loc(copy)
    end function

    subroutine put_back(array, copy)
        ELEMENT, intent(inout), optional :: array(..)
        ELEMENT, allocatable, intent(in) :: copy(:)
        if (.not. allocated(copy)) return
        select rank (a => array)
        rank (1); a = reshape(copy, shape(a))
        rank (2); a = reshape(copy, shape(a))
        rank (3); a = reshape(copy, shape(a))
        rank (4); a = reshape(copy, shape(a))
        rank (5); a = reshape(copy, shape(a))
        rank (6); a = reshape(copy, shape(a))
        rank (7); a = reshape(copy, shape(a))
        rank (8); a = reshape(copy, shape(a))
        rank (9); a = reshape(copy, shape(a))
        rank (10); a = reshape(copy, shape(a))
        rank (11); a = reshape(copy, shape(a))
        rank (12); a = reshape(copy, shape(a))
        rank (13); a = reshape(copy, shape(a))
        rank (14); a = reshape(copy, shape(a))
        rank (15); a = reshape(copy, shape(a))
        end select
    end subroutine
